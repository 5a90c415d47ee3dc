from harness import Record, args, refused

SOME = ["uint8", "int32", "float32", "float64"]


def interpolate(make):
    def image(**options):
        return make(2, 3, 7, 9, low=0, high=255 if make.dtype == "uint8" else 1, **options)

    for mode in ("nearest", "nearest-exact", "area", "bilinear", "bicubic"):
        yield args(image(), (4, 20), mode=mode)
        yield args(image(), scale_factor=(1.1, 0.6), mode=mode)
        yield args(image(), scale_factor=1.7, mode=mode, recompute_scale_factor=True)
        yield args(image(), (1, 12), mode=mode, align_corners=True).refused_if(mode not in ("bilinear", "bicubic"))
    for mode in ("bilinear", "bicubic", "lanczos", "nearest"):
        yield args(image(), (3, 13), mode=mode, antialias=True).refused_if(mode == "nearest")
    for mode in ("nearest", "bilinear"):
        if make.dtype != "int32":
            yield args(make(0, 3, 2, 2), 3, mode=mode)
        yield args(image(layout="channels_last"), scale_factor=2, mode=mode)
        yield args(image(), (7, 9), mode=mode)
    yield args(make(2, 3, 1), 5, mode="linear")
    yield args(make(1, 2, 3, 4, 5), (4, 3, 5), mode="trilinear")
    yield from (
        refused(image()),
        refused(image(), 2, 2),
        refused(image(), (2,)),
        refused(image(), 0),
        refused(make(3, 3), 2),
    )
    yield refused(image(), 2, mode="linear")


def resize(make):
    yield args(make(2, 3, 7, 9), (4, 20))
    yield args(make(2, 3, 7, 9), scale_factor=2)


RECORDS = [
    Record("nn.functional.interpolate", interpolate, SOME),
    *(Record(f"nn.functional.upsample{kind}", resize, ["uint8", "float64"]) for kind in ("", "_nearest", "_bilinear")),
]
