import copy
import pickle

from harness import Record, unary

RECORDS = [
    Record("Tensor.__reduce_ex__", unary(), call=lambda tensor: pickle.loads(pickle.dumps(tensor)), strides=False),
    Record("Tensor.__copy__", unary(), call=copy.copy),
    Record("Tensor.__deepcopy__", unary(), call=copy.deepcopy),
]
