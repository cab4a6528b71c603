"""Rules that work along axes or on matrices, at sizes other than the example's."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from harness import check, export, op_types, refusal, run, session
from torch import fft, linalg

ROWS_AND_COLUMNS = {0: {0: "rows", 1: "columns"}}


def noise(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(math.prod(shape))
    return torch.randn(shape, generator=generator, dtype=dtype)


def small_integers(*shape):
    return (noise(*shape) * 2).long()


@pytest.mark.parametrize("opset", [11, 18])
def test_scans_and_moments(opset):
    def model(x):
        scans = x.cumprod(1), x.logcumsumexp(0), x.cummax(1), (x > 0).cumsum(1)
        return scans, x.logsumexp(1), torch.var_mean(x, 1), x.std(correction=0), x.diff(dim=1)

    inputs = [(noise(3, 5),), (noise(2, 17),), (noise(4, 1),)]
    check(model, inputs, opset=opset, dynamic=ROWS_AND_COLUMNS)


def test_reductions_of_masked_and_empty_rows():
    def model(x, keep):
        return x.logsumexp(1), x[keep].mean(), x[keep].sum(0), x[keep].isnan().any()

    x = torch.tensor([[-math.inf, -math.inf], [1.0, -math.inf], [200.0, 200.0]])
    check(model, [(x, torch.tensor([False, False, True])), (x, torch.zeros(3, dtype=torch.bool))])


def test_order_statistics_with_nan():
    def model(x):
        q = torch.tensor([0.0, 0.3, 1.0])
        return x.median(1), x.nanmedian(1).values, x.quantile(q, 1), x.nanquantile(q, 1)

    x = noise(4, 6)
    x[0, 2], x[1, :], x[2, 1], x[2, 4] = math.nan, math.nan, math.inf, math.nan
    check(model, [(noise(3, 5),), (x,)], dynamic=ROWS_AND_COLUMNS)


@pytest.mark.parametrize("opset", [7, None])
def test_extremes_keep_nan(opset):
    def model(x):
        return x.max(1), x.min(0), x.amax(), x.argmin(), linalg.vector_norm(x, math.inf, 1)

    x = torch.tensor([[1.0, math.inf, math.nan], [3.0, math.nan, -1.0], [-math.inf, 0.0, 2.0]])
    check(model, [(x,), (noise(3, 3),)], opset=opset)


def test_strict_gives_nan_its_place():
    def model(x):
        return x.sort(), x.sort(descending=True), x.max(1), x.argmin(1), x.topk(2).values

    x = torch.tensor([[1.0, math.nan, math.inf, -2.0], [3.0, 3.0, -1.0, 0.0]])
    check(model, [(x,)], strict=True)


@pytest.mark.parametrize("opset", [11, 18])
def test_distinct_elements_and_counts(opset):
    def model(x):
        options = {"return_inverse": True, "return_counts": True}
        by_row = (x % 2).unique(dim=0, **options)
        counts = x.flatten().abs().bincount(minlength=2), x.float().histc(4)
        return x.unique(**options), x.unique_consecutive(**options), by_row, counts, x.mode(1)[0]

    inputs = [(small_integers(5, 3),), (small_integers(9, 2),)]
    check(model, inputs, opset=opset, dynamic=ROWS_AND_COLUMNS, notes=None)


def test_search_in_a_sequence_of_any_length():
    def model(knots, x):
        edges = torch.tensor([-1.0, 0.0, 0.0, 2.0])
        return torch.searchsorted(knots, x, right=True), torch.bucketize(x, edges)

    x = torch.tensor([-9.0, -1.0, 0.0, 0.5, 9.0, math.nan])
    inputs = [(noise(n).round().sort().values, x) for n in (4, 1, 37)]
    check(model, inputs, dynamic={0: {0: "knots"}})


@pytest.mark.parametrize("opset", [9, 18])
def test_einsum(opset):
    def model(a, b, c):
        return (
            torch.einsum("bij,bkj->bik", a, b),
            torch.einsum("...ij,...kj", a, b),
            torch.einsum("bij,bkj->ik", a, b),
            torch.einsum("bij,jj,bkj->kb", a, c, b),
            torch.einsum("bij,bkj->bki", a[:, :, :1], b),
            torch.einsum("jj", c),
        )

    check(model, [(noise(2, 3, 4), noise(2, 5, 4), noise(4, 4))], opset=opset)


def test_einsum_that_is_a_matrix_product_becomes_one():
    program = export(lambda a, b: torch.einsum("bij,jk->bik", a, b), (noise(2, 3, 4), noise(4, 5)))
    assert op_types(program) == ["MatMul"]


def test_linear_algebra_at_any_size():
    def model(a):
        positive = a @ a.mT + torch.eye(a.shape[-1], dtype=a.dtype)
        factors = linalg.lu(a), linalg.qr(a), linalg.cholesky(positive)
        spectra = linalg.svdvals(a), linalg.eigvalsh(a), linalg.pinv(a)
        return factors, spectra, linalg.slogdet(a), linalg.solve(a, positive), linalg.matrix_exp(a)

    inputs = [(noise(2, n, n, dtype=torch.float64),) for n in (3, 10)]
    check(model, inputs, dynamic={0: {1: "n", 2: "n"}}, rtol=1e-8, atol=1e-10)


def test_singular_matrices():
    def model(a):
        return linalg.det(a), linalg.matrix_rank(a), linalg.pinv(a), linalg.lu_factor_ex(a)

    a = torch.tensor([[0.0, 1.0, 2.0], [0.0, 2.0, 4.0], [0.0, 1.0, 0.0]])
    check(model, [(a,), (torch.zeros(3, 3),), (torch.eye(3).flip(0),)])


def test_singular_vectors_are_refused():
    check(lambda a: (linalg.svd(a).S, linalg.eigh(a).eigenvalues), [(noise(3, 3),)])
    assert "linalg_svd" in refusal(lambda a: linalg.svd(a).U, (noise(3, 3),))


def test_losses_at_any_batch_size():
    def model(x, classes):
        weight = torch.arange(1.0, 5.0)
        return (
            F.cross_entropy(x, classes, weight, ignore_index=1, label_smoothing=0.1),
            F.cross_entropy(x, x.softmax(1), weight, reduction="none"),
            F.multi_margin_loss(x, classes, p=2),
            F.binary_cross_entropy_with_logits(x * 100, x.sigmoid(), pos_weight=weight),
            torch.cdist(x, x[:2] + 1),
            F.cosine_similarity(x, x.flip(1)),
        )

    inputs = [(noise(n, 4), small_integers(n) % 4) for n in (5, 30)]
    check(model, inputs, dynamic={0: {0: "batch"}, 1: {0: "batch"}})


def test_ctc_loss():
    def model(x, labels):
        return F.ctc_loss(x.log_softmax(2), labels, (12, 9, 2), (4, 0, 3), reduction="none")

    labels = torch.tensor([[1, 1, 2, 3], [2, 2, 2, 2], [3, 1, 3, 1]])
    check(model, [(noise(12, 3, 4), labels)])


@pytest.mark.parametrize("opset", [11, 17, 20])
def test_fourier_transforms(opset):
    def model(x):
        spectrum = fft.rfft2(x, norm="ortho")
        filtered = fft.irfft2(spectrum * spectrum.conj().roll(1, 0), x.shape)
        return filtered, fft.ifft(x, 7, 0).imag * 2, fft.fftshift(fft.fft(x)).abs()

    check(model, [(noise(4, 6),), (noise(5, 9),)], opset=opset, dynamic=ROWS_AND_COLUMNS)


@pytest.mark.parametrize(("size", "opset"), [(400, 13), (512, 18)])
def test_spectrogram_and_back(size, opset):
    def model(audio):
        window = torch.hann_window(size - 16)
        spectrum = torch.stft(audio, size, 160, size - 16, window, return_complex=True)
        masked = torch.polar(spectrum.abs().sqrt(), spectrum.angle())
        return spectrum.abs(), torch.istft(masked, size, 160, size - 16, window)

    check(model, [(noise(2, 1600),), (noise(3, 1600),)], opset=opset, dynamic={0: {0: "batch"}})


def test_complex_arithmetic():
    def model(x, y):
        a, b = torch.view_as_complex(x), torch.complex(y, y.flip(0))
        results = (
            (a * b - 2j) / (b + 1),
            a.exp() + b.sqrt() + a.log() + a**2,
            a @ b.mH,
            torch.einsum("ij,kj->ik", a, b),
            torch.cat([a, y])[1:, None].mean(0),
            torch.where(y > 0, a, 0),
        )
        return [torch.view_as_real(z) for z in results], linalg.vector_norm(a), a == a.conj()

    check(model, [(noise(3, 4, 2), noise(3, 4))])


@pytest.mark.parametrize("opset", [13, 23])
def test_random_tensors_have_the_right_distributions(opset):
    def model(x):
        weights = torch.tensor([1.0, 0.0, 3.0])
        return (
            torch.rand_like(x) - torch.rand_like(x),
            torch.randn_like(x) * 2 + 1,
            torch.randint(-2, 3, x.shape),
            torch.randint(2**40, x.shape) / 2**40,
            torch.bernoulli(x + 0.25),
            x.clone().exponential_(2),
            x.clone().normal_(3, 0.5),
            x.clone().uniform_(1, 2),
            torch.multinomial(weights, x.shape[0], replacement=True),
            torch.multinomial(weights.expand(x.shape[0], 3), 1),
        )

    x = torch.zeros(40_000)
    torch.manual_seed(0)
    drawn = run(session(export(model, (x,), opset=opset).model_proto), (x,))
    for got, wanted in zip(drawn, model(x), strict=True):
        assert (got.dtype, got.shape) == (wanted.numpy().dtype, wanted.shape)
        # The runtime's draws cannot be seeded; 6% of a deviation is over eight standard errors.
        moments = [wanted.double().mean(), wanted.double().std()]
        np.testing.assert_allclose([got.mean(), got.std()], moments, atol=0.06 * moments[1].item())
