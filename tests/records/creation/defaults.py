from harness import Attribute, Record, args, refused

# These leave the defaults as they are; tests/operators/test_defaults.py changes them.
SAMPLES = {
    "get_default_dtype": [args()],
    "set_default_dtype": [args(Attribute("float32")), refused(Attribute("int32")), refused(None)],
    "set_default_tensor_type": [args(Attribute("FloatTensor")), args("torch.FloatTensor"), refused("torch.LongTensor")],
    "get_default_device": [args()],
    "set_default_device": [args(None)],
}

RECORDS = [Record(name, lambda make, samples=samples: samples, ["float32"]) for name, samples in SAMPLES.items()]
