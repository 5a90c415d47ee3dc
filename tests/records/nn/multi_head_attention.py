from harness import Record, all_refused, args


def attention(make):
    def sample(query, key, **options):
        weights = make(12, 4, low=-1, high=1), make(12), None, None, False, 0.0, make(4, 4, low=-1, high=1), make(4)
        return args(*(make(*shape, low=-1, high=1) for shape in (query, key, key)), 4, 2, *weights, **options)

    yield sample((3, 2, 4), (5, 2, 4), attn_mask=make(4, 3, 5, grad=False), average_attn_weights=False)
    yield sample((3, 4), (3, 4), key_padding_mask=make.of([False, True, False], "bool"), need_weights=False)
    yield sample((3, 2, 4), (5, 2, 4), static_k=make(4, 5, 2, low=-1, high=1), static_v=make(4, 5, 2))
    misshapen = sample((3, 2, 6), (5, 2, 4)), sample((3, 2, 4), (5, 2, 4), key_padding_mask=make(2, 4))
    yield from all_refused(misshapen, AssertionError)


RECORDS = [Record("nn.functional.multi_head_attention_forward", attention, ["float32"], slack=50)]
