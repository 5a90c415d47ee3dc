from harness import Record, args, refused


def signals(make):
    yield args(make(40), 8, window=make(8), return_complex=True)
    yield args(make(2, 30), 7, 3, 4, make(4), False, normalized=True, return_complex=True)
    yield args(make(20), 8, window=make(8), pad_mode="constant", onesided=False, return_complex=False)
    yield args(make(20), 8, 2, 4, make(4), center=False, align_to_window=True, return_complex=True)
    yield refused(make(2, 2, 20), 8, return_complex=True)
    yield refused(make(20), 8, 0, return_complex=True)
    yield refused(make(20), 8, window=make(5), return_complex=True)
    yield refused(make(5), 8, center=False, return_complex=True)


def spectra(make):
    def window(size):
        return make(size, low=0.5, high=2, dtype="float64" if make.dtype == "complex128" else "float32")

    yield args(make(5, 6), 8, window=window(8))
    yield args(make(2, 4, 5), 7, 2, 5, window(5), normalized=True, length=6)
    yield args(make(8, 4), 8, 3, window=window(8), center=False, return_complex=True)
    yield args(make(8, 4), 8, window=window(8), onesided=False)
    yield refused(make(6, 4), 8)
    yield refused(make(5, 4), 8, 9)
    yield refused(make(5, 4), 8, return_complex=True)
    yield refused(make(5, 4), 8, 2, 4, window(4), center=False)


RECORDS = [
    Record("stft", signals, ["int64", "float32", "float64"], slack=30),
    Record("istft", spectra, ["float32", "complex64", "complex128"], slack=10),
]
