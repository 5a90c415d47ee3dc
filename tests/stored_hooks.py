"""Files in `serialization/released/` name this module, so it cannot move."""


def double_output(module, inputs, output):
    return 2 * output
