import pytest
import torch
import torch.nn.functional as F

from riskcert.neural.fast.kernels import Window, pooled, product


@pytest.mark.parametrize(
    ("size", "stride", "padding", "dilation"),
    [
        ((2, 2), (2, 2), (0, 0), (1, 1)),
        ((3, 3), (2, 2), (1, 1), (1, 1)),
        ((1, 3), (2, 1), (0, 1), (1, 2)),
        ((1,), (1,), (0,), (1,)),
        ((4,), (3,), (2,), (1,)),
    ],
)
def test_pooling_is_pytorchs(size, stride, padding, dilation):
    x = torch.randn(2, 3, *(9, 11)[-len(size) :], generator=torch.Generator().manual_seed(0)) - 3
    x[0, 0, 4] = torch.nan
    expected = (F.max_pool1d, F.max_pool2d)[len(size) - 1](x, size, stride, padding, dilation)
    found = pooled(Window(size, stride, padding, dilation), x)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
    assert found.is_contiguous() and found.data_ptr() != x.data_ptr()


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(1, 4096, 2048), (3000, 1, 3000), (3000, 3000, 1), (300, 200, 150)]
)
@pytest.mark.parametrize("transposed", [False, True])
def test_a_large_product_keeps_float32s_precision(rows, inputs, outputs, transposed):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(inputs, 1, rows, generator=generator).permute(2, 1, 0)
    matrix = torch.randn(outputs, inputs, generator=generator).T
    matrix = matrix if transposed else matrix.clone(memory_format=torch.contiguous_format)
    exact = x.double() @ matrix.double()
    assert (product(x, matrix) - exact).abs().max() < 1e-5 * exact.abs().max()
