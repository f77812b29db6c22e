"""`python -m recsys` is the `recsys` command."""

from recsys.pipelines.cli.app import main

if __name__ == "__main__":
    main()
