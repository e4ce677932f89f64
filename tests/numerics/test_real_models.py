"""Small configurations of real architectures, on Inductor."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.models


def gpt2():
    config = transformers.GPT2Config(
        vocab_size=96,
        n_positions=64,
        n_embd=32,
        n_layer=1,
        n_head=2,
        use_cache=False,
        bos_token_id=0,
        eos_token_id=1,
    )
    return transformers.GPT2LMHeadModel(config)


def bart():
    config = transformers.BartConfig(
        vocab_size=96,
        max_position_embeddings=64,
        d_model=32,
        decoder_layers=1,
        decoder_attention_heads=2,
        decoder_ffn_dim=64,
        attention_dropout=0.1,
        use_cache=False,
    )
    return transformers.BartForCausalLM(config)


def batch():
    tokens, mask = torch.randint(3, 96, (2, 16)), torch.ones(2, 16, dtype=torch.long)
    mask[0, -5:] = 0
    return {"input_ids": tokens, "attention_mask": mask, "labels": tokens.masked_fill(mask == 0, -100)}


def train(make, low_precision):
    torch.manual_seed(0)
    model = make().train()
    compiled, optimizer, losses = torch.compile(model), torch.optim.AdamW(model.parameters(), 1e-2), []
    for _ in range(4):
        with torch.autocast("cpu", torch.bfloat16, enabled=low_precision):
            loss = compiled(**batch()).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("low_precision", [False, True], ids=["float32", "bfloat16"])
@pytest.mark.parametrize("make", [gpt2, bart])
def test_healthy_training_gives_no_finding(capture, make, low_precision):
    with capture(numerics=True) as run:
        losses = train(make, low_precision)
    assert run.recording.findings == []
    assert {check.direction for check in run.recording.checks} == {"forward", "backward"}
    assert {(check.compared, *check.notes) for check in run.recording.checks} == {(3,)}
    torch.compiler.reset()
    assert losses == train(make, low_precision)
