"""Files in `serialization/released/` name this module, so it cannot move."""


def double_output(module, inputs, output):
    return 2 * output


def scale_output(module, inputs, keywords, output):
    return 3 * output


def shift_input(module, inputs, keywords):
    return (inputs[0] + 1,), keywords


def zero_bias(module, state, prefix, *rest):
    state[f"{prefix}bias"] = 0 * state[f"{prefix}bias"]
