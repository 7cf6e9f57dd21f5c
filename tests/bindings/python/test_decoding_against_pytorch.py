"""The library's parts for serving many sequences, against PyTorch on one sequence at a time."""

import tapevm
import torch

F = torch.nn.functional


def run(source, **inputs):
    return torch.from_dlpack(tapevm.Engine("cpu").run(tapevm.compile("test.tl", text=source), **inputs)["y"])


def test_paged_attention_sees_only_a_tokens_own_keys():
    torch.manual_seed(0)
    lengths, table = [70, 9], torch.randperm(36).reshape(2, 18)
    q, k, v = (torch.randn(heads, sum(lengths), 8) for heads in (4, 2, 2))
    # A later token's value must not reach the earlier ones, even with a weight of 0.
    v[:, 69] = torch.inf
    owners = torch.arange(2).repeat_interleave(torch.tensor(lengths))
    positions = torch.cat([torch.arange(length) for length in lengths])
    pools = torch.full((2, 2, 144, 8), torch.nan)
    pools[:, :, table[owners, positions // 4] * 4 + positions % 4] = torch.stack([k, v])
    got = run(
        """export fn f(q: f32[4, 79, 8], pools: f32[2, 2, 144, 8], table: i64[2, 18], at: i64[2, 79]) -> (y) {
          y = swapaxes(paged_attention(swapaxes(q, 0, 1), pools[0], pools[1], table, at[0], at[1], 4), 0, 1)
        }""",
        q=q,
        pools=pools,
        table=table,
        at=torch.stack([owners, positions]),
    )
    for part in slice(0, 69), slice(70, 79):
        wanted = F.scaled_dot_product_attention(
            *(x[:, part] for x in (q, k, v)), is_causal=True, enable_gqa=True
        )
        torch.testing.assert_close(got[:, part], wanted)


def test_sample_rows_draws_from_the_filtered_softmax():
    logits = torch.tensor([0.3, 2.0, -1.0, 1.2, 1.9, 0.9])
    got = run(
        """export fn f(x: f32[6]) -> (y) {
          fn each(value) { return full([20000], value) }
          rows = broadcast_to(x, [20000, 6])
          y = sample_rows(rows, arange(20000), each(0), each(0.8), each(4), each(0.85), each(0.1))
        }""",
        x=logits,
    )
    values, classes = (logits / 0.8).topk(4)
    shares = values.softmax(0)
    shares *= shares.cumsum(0) - shares < 0.85
    wanted = torch.zeros(6).scatter(0, classes, shares / shares.sum())
    torch.testing.assert_close(got.bincount(minlength=6) / 20000, wanted, rtol=0.06, atol=0)
