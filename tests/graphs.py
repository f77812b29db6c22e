"""A test's graph runs too seldom to repay its optimisation. Child commands keep theirs."""


def skip_optimisation():
    import tensorflow as tf

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
