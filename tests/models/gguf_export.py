"""Saves a model of transformers as GGUF, as llama.cpp's converter does, with the `gguf` package's names."""

import gguf
import numpy as np

ARCHITECTURES = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}


def add_rotation(writer, model):
    config = model.config
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    turned = int(head_size(config) * rope.get("partial_rotary_factor", 1))
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(turned)
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if rope["rope_type"] == "longrope":
        writer.add_rope_scaling_attn_factors(model.model.rotary_emb.attention_scaling)
        for kind in "long", "short":
            writer.add_tensor(f"rope_factors_{kind}.weight", np.float32(rope[f"{kind}_factor"]))
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(np.arange(0, turned, 2) / turned)
        writer.add_tensor("rope_freqs.weight", np.float32(plain / model.model.rotary_emb.inv_freq.numpy()))


def head_size(config):
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def add_constants(writer, config):
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size(config))
    writer.add_value_length(head_size(config))
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    for key in "sliding_window", "attn_logit_softcapping", "final_logit_softcapping":
        if getattr(config, key, None):
            getattr(writer, f"add_{key}")(getattr(config, key))


def save_gguf(model, path, matrix_type=gguf.GGMLQuantizationType.F32, **writer_options):
    config = model.config
    architecture = {"mistral": "llama", "gemma3_text": "gemma3"}.get(config.model_type, config.model_type)
    writer = gguf.GGUFWriter(path, architecture, **writer_options)
    add_constants(writer, config)
    add_rotation(writer, model)
    names = gguf.get_tensor_name_map(ARCHITECTURES[architecture], config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        array = parameter.detach().float().numpy()
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            array = (
                array.reshape(-1, 2, head_size(config) // 2, *array.shape[1:])
                .swapaxes(1, 2)
                .reshape(array.shape)
            )
        if architecture.startswith("gemma") and name.endswith("norm.weight"):
            array = array + 1
        stored = matrix_type if array.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(
            names.get_name(name, (".weight", ".bias")), gguf.quantize(array, stored), raw_dtype=stored
        )
    finish(writer)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
