"""Small random networks of well-known architectures, and their export by PyTorch.

python bench/architectures.py NAME dynamo|torchscript MODEL.onnx INPUTS.npz
"""

import sys

import numpy as np
import torch
from torch import nn

# No model here needs it, and Transformers fails on one that was built for another PyTorch.
sys.modules["torchvision"] = None
import transformers as hf  # noqa: E402

BATCH, TOKENS, PAST, VOCABULARY = 2, 7, 5, 99
ENCODER = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
TEXT = {**ENCODER, "vocab_size": VOCABULARY}
DECODER = {**TEXT, "num_key_value_heads": 2}
VISION = {**ENCODER, "image_size": 16, "patch_size": 4}
SEQ2SEQ = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
}
# PyTorch's default exporter fails on fused attention with a position bias.
EAGER = {"attn_implementation": "eager"}
T5 = {"vocab_size": VOCABULARY, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2}


class Called(nn.Module):
    """A module with positional inputs, as both exporters want it."""

    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def tokens(past=0):
    """The second row is padded."""
    mask = torch.ones(BATCH, past + TOKENS, dtype=torch.int64)
    mask[1, -3:] = 0
    return torch.randint(3, VOCABULARY, (BATCH, TOKENS)), mask


def text(kind, **sizes):
    def call(model, ids, mask):
        return model(input_ids=ids, attention_mask=mask)[0]

    def build():
        config = getattr(hf, kind).config_class(**sizes)
        config.use_cache = False
        return Called(getattr(hf, kind)(config), call), tokens()

    return build


def on_array(kind, shape, **sizes):
    def build():
        model = getattr(hf, kind)(getattr(hf, kind).config_class(**sizes))
        return Called(model, lambda model, x: model(x)[0]), (torch.randn(BATCH, *shape),)

    return build


def llama_with_cache():
    def call(model, ids, mask, *past):
        cache = hf.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
            cache.update(keys, values, layer)
        logits = model(input_ids=ids, attention_mask=mask, past_key_values=cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    past = [torch.randn(BATCH, 2, PAST, 8) for _ in range(4)]
    return Called(hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER)), call), (*tokens(PAST), *past)


def whisper_encoder():
    config = hf.WhisperConfig(**SEQ2SEQ, num_mel_bins=8, max_source_positions=10)
    encoder = hf.WhisperModel(config).encoder
    return Called(encoder, lambda model, x: model(x)[0]), (torch.randn(BATCH, 8, 20),)


def clip():
    def call(model, ids, mask, image):
        return model(input_ids=ids, attention_mask=mask, pixel_values=image).logits_per_image

    config = hf.CLIPConfig(text_config={**TEXT, "eos_token_id": 2}, vision_config=VISION)
    return Called(hf.CLIPModel(config), call), (*tokens(), torch.randn(BATCH, 3, 16, 16))


def unet():
    def block(before, after):
        return nn.Sequential(
            nn.Conv2d(before, after, 3, padding=1), nn.GroupNorm(2, after), nn.SiLU()
        )

    def call(layers, x):
        top = layers[0](x)
        middle = layers[1](nn.functional.max_pool2d(top, 2))
        bottom = layers[2](nn.functional.avg_pool2d(middle, 2))
        middle = layers[4](torch.cat([layers[3](bottom), middle], 1))
        grown = nn.functional.interpolate(middle, scale_factor=2, mode="bilinear")
        return layers[5](torch.cat([grown, top], 1))

    up = nn.ConvTranspose2d(16, 8, 2, stride=2)
    layers = [block(3, 4), block(4, 8), block(8, 16), up, block(16, 8), nn.Conv2d(12, 2, 1)]
    return Called(nn.ModuleList(layers), call), (torch.randn(BATCH, 3, 16, 16),)


def lstm():
    def call(layers, ids, mask):
        states, _ = layers[1](layers[0](ids))
        return layers[2](states * mask[..., None])

    recurrent = nn.LSTM(8, 12, num_layers=2, bidirectional=True, batch_first=True)
    layers = nn.ModuleList([nn.Embedding(VOCABULARY, 8), recurrent, nn.Linear(24, 5)])
    return Called(layers, call), tokens()


IMAGE = 3, 32, 32
ARCHITECTURES = {
    "bert": text("BertModel", **TEXT),
    "gpt2": text("GPT2LMHeadModel", vocab_size=VOCABULARY, n_embd=32, n_layer=2, n_head=4),
    "llama": text("LlamaForCausalLM", **DECODER),
    "llama_cache": llama_with_cache,
    "t5_encoder": text("T5EncoderModel", **T5, **EAGER, num_heads=4),
    "dinov2": on_array("Dinov2Model", (3, 24, 24), **VISION),
    "unet": unet,
    "lstm": lstm,
    "roberta": text("RobertaModel", **TEXT),
    "distilbert": text("DistilBertModel", vocab_size=VOCABULARY, dim=32, n_layers=1, n_heads=4),
    "deberta": text("DebertaV2Model", **TEXT, relative_attention=True, pos_att_type=["p2c", "c2p"]),
    "qwen2": text("Qwen2ForCausalLM", **DECODER),
    "bart": text("BartModel", **SEQ2SEQ, vocab_size=VOCABULARY),
    "vit": on_array("ViTModel", (3, 16, 16), **VISION),
    "swin": on_array(
        "SwinModel",
        IMAGE,
        image_size=32,
        embed_dim=8,
        depths=[2, 1],
        num_heads=[2, 2],
        window_size=4,
        **EAGER,
    ),
    "convnext": on_array("ConvNextModel", IMAGE, num_stages=2, hidden_sizes=[8, 16], depths=[1, 1]),
    "mobilenet": on_array("MobileNetV2Model", IMAGE, depth_multiplier=0.25, initializer_range=0.3),
    "whisper_encoder": whisper_encoder,
    "clip": clip,
}


def sequence_to_sequence(kind, first, **sizes):
    def call(model, x, ids):
        return model(x, decoder_input_ids=ids, use_cache=False)[0]

    def build():
        model = getattr(hf, kind)(getattr(hf, kind).config_class(**sizes))
        return Called(model, call), (first(), tokens()[0])

    return build


def on_fixed_graph(kind, *sizes, **settings):
    def build():
        from torch_geometric import nn as layers

        module = Called(
            getattr(layers, kind)(6, 4, *sizes, **settings),
            lambda layer, x: layer(x, *module.buffers(recurse=False)),
        )
        module.register_buffer("edges", torch.randint(20, (2, 70)))
        return module, (torch.randn(20, 6),)

    return build


SPECIAL = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 1)
HEADS = {**DECODER, "head_dim": 8}
WAVES = {"conv_dim": [8, 8], "conv_stride": [5, 2], "conv_kernel": [10, 3]}
# These come in only as modules.
MODULES = ARCHITECTURES | {
    "gemma": text("GemmaForCausalLM", **HEADS),
    "gemma2": text("Gemma2ForCausalLM", **HEADS, sliding_window=4),
    "gemma3": text("Gemma3ForCausalLM", **HEADS, sliding_window=4),
    "mistral": text("MistralForCausalLM", **DECODER, sliding_window=4),
    "mixtral": text("MixtralForCausalLM", **DECODER, num_local_experts=4),
    "phi3": text("Phi3ForCausalLM", **DECODER, **SPECIAL),
    "qwen3": text("Qwen3ForCausalLM", **HEADS),
    "gpt_neox": text("GPTNeoXForCausalLM", **TEXT),
    "gptj": text("GPTJForCausalLM", vocab_size=99, n_embd=32, n_layer=1, n_head=4, rotary_dim=4),
    "opt": text("OPTForCausalLM", **TEXT, ffn_dim=48, word_embed_proj_dim=32),
    "bloom": text("BloomForCausalLM", vocab_size=VOCABULARY, hidden_size=32),
    "falcon": text("FalconForCausalLM", **TEXT),
    "mamba": text("MambaForCausalLM", vocab_size=VOCABULARY, hidden_size=16, num_hidden_layers=1),
    "albert": text("AlbertModel", **TEXT),
    "mpnet": text("MPNetModel", **TEXT),
    "modernbert": text("ModernBertModel", **TEXT, **SPECIAL, local_attention=4),
    "xlnet": text("XLNetModel", vocab_size=VOCABULARY, d_model=32, n_layer=1, n_head=4),
    "gpt2_classifier": text(
        "GPT2ForSequenceClassification", vocab_size=99, n_embd=32, n_layer=1, n_head=4, **SPECIAL
    ),
    "t5": sequence_to_sequence("T5ForConditionalGeneration", lambda: tokens()[0], **T5),
    "whisper": sequence_to_sequence(
        "WhisperForConditionalGeneration",
        lambda: torch.randn(BATCH, 8, 20),
        **SEQ2SEQ,
        **SPECIAL,
        vocab_size=VOCABULARY,
        num_mel_bins=8,
        max_source_positions=10,
    ),
    "wav2vec2": on_array("Wav2Vec2Model", (200,), **ENCODER, **WAVES),
    "resnet": on_array("ResNetModel", IMAGE, embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]),
    "efficientnet": on_array(
        "EfficientNetModel", IMAGE, width_coefficient=0.1, depth_coefficient=0.1, hidden_dim=128
    ),
    "beit": on_array("BeitModel", (3, 16, 16), **VISION, use_relative_position_bias=True),
    "swinv2": on_array(
        "Swinv2Model", IMAGE, image_size=32, embed_dim=8, depths=[2], num_heads=[2], window_size=4
    ),
    "segformer": on_array("SegformerForSemanticSegmentation", (3, 64, 64), depths=[1] * 4),
    "siglip": on_array("SiglipVisionModel", (3, 16, 16), **VISION),
    "gcn": on_fixed_graph("GCNConv"),
    "gat": on_fixed_graph("GATConv", heads=2),
    "gatv2": on_fixed_graph("GATv2Conv", heads=2),
    "sage": on_fixed_graph("SAGEConv"),
    "cheb": on_fixed_graph("ChebConv", 3),
    "graph_transformer": on_fixed_graph("TransformerConv", heads=2),
}


def built(name):
    """A module in eval mode, and its inputs."""
    torch.manual_seed(0)
    module, inputs = MODULES[name]()
    with torch.no_grad():  # biases start as 0 and scales as 1, which would hide faults
        for parameter in module.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return module.eval(), inputs


def export(name, dynamo, path):
    """Write the model, and give its inputs by name."""
    module, inputs = built(name)
    names = [f"x{number}" for number in range(len(inputs))]
    torch.onnx.export(module, inputs, path, input_names=names, dynamo=dynamo, verbose=False)
    return {name: x.numpy() for name, x in zip(names, inputs)}


if __name__ == "__main__":
    name, exporter, model, inputs = sys.argv[1:]
    np.savez(inputs, **export(name, exporter == "dynamo", model))
