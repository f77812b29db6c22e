# See docs/deploy.md. The last stage, which is the default, serves a store.
FROM python:3.11-slim-bookworm AS base
COPY . /src
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[serve,cloud,postgres]"

FROM base AS beam-worker
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[dataflow]"
# The tag must be the version of apache-beam in constraints.txt.
COPY --from=apache/beam_python3.11_sdk:2.78.0 /opt/apache/beam /opt/apache/beam
# Dataflow's workers have no credentials but their machine's.
ENV RECSYS_INSTANCE_CREDENTIALS=1
ENTRYPOINT ["/opt/apache/beam/boot"]

FROM base AS serve
RUN useradd --create-home --uid 10001 recsys
USER 10001
WORKDIR /home/recsys
EXPOSE 8080
ENTRYPOINT ["recsys", "serve", "--host", "0.0.0.0"]
CMD ["/store"]
