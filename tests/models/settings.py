"""What the rules in shrinking.py cannot guess, set after them. A slash leads to an inner key.

These types' default configurations are incomplete, or tie sizes together in ways of their own.
"""

import copy

ROPE = {"rope_type": "default", "rope_theta": 10000.0}
SECTIONS = ROPE | {"mrope_section": [2, 3, 3]}
HYBRID = ["linear_attention", "full_attention"]


def within(part, settings):
    return {f"{part}/{key}": value for key, value in settings.items()}


EFFICIENTNET = {
    "width_coefficient": 0.25,
    "depth_coefficient": 1.0,
    "hidden_dim": 320,
    "num_block_repeats": [1, 2, 1, 1, 1, 1, 1],
}
COMPASS = {"rope_parameters": {"full_attention": SECTIONS}}
HUNYUAN = {"head_dim": 16, "rope_parameters": ROPE | {"mrope_section": [2, 2, 2, 2]}}
QWEN4 = {
    # With few heads, many scores are zero, and each device's topk breaks such ties its own way.
    "indexer_n_heads": 32,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 16,
    "indexer_budget": 4,
    "indexer_compress_ratio": 2,
}
HIERA = {
    "hidden_size": 16,
    "image_size": [128, 128],
    "blocks_per_stage": [1, 1, 2, 1],
    "embed_dim_per_stage": [16, 32, 64, 128],
    "global_attention_blocks": [3],
}
SAM2_VISION = within("backbone_config", HIERA) | {
    "backbone_channel_list": [128, 64, 32, 16],
    "backbone_feature_sizes": [[32, 32], [16, 16], [8, 8]],
}
SAM = within("vision_config", {"output_channels": 64, "num_pos_feats": 32}) | {
    "prompt_encoder_config/image_embedding_size": 4
}
EDGETAM = {"backbone_config/architecture": "repvit_m1"}
SMALL_VIT = {
    "architecture": "vit_pe_core_tiny_patch16_384",
    "model_args": {"img_size": 64, "depth": 2},
}
BLIP = {"image_token_index": 100, "num_query_tokens": 4}
TEXT_DETECTOR = {
    "neck_out_channels": 32,
    "intraclass_block_config": {
        "reduce_channel": [1, 1, 0],
        "return_channel": [1, 1, 0],
        **{
            f"{kind}_{size}": [kernel, [1, 1], [side // 2 for side in kernel]]
            for size, n in (("longratio", 7), ("midratio", 5), ("shortratio", 3))
            for kind, kernel in (
                ("vertical_long_to_small_conv", [n, 1]),
                ("horizontal_small_to_long_conv", [1, n]),
                ("symmetric_conv_long", [n, n]),
            )
        },
    },
    "scale_factor_list": [1, 2, 4, 8],
    "kernel_list": [3, 2, 2],
}
STAGES = within("backbone_config", {"out_indices": [1, 2, 3, 4], "out_features": None})
ZAMBA = {"attention_hidden_size": 128, "attention_head_dim": 32, "n_mamba_heads": 2}
FILTERS = {"num_filters": 2}

SETTINGS = {
    "align": within("vision_config", EFFICIENTNET) | {"projection_dim": 80},
    "autoformer": {"prediction_length": 8, "context_length": 16, "label_length": 4},
    "bamba": {"attn_layer_indices": [1]},
    "blip-2": BLIP,
    "blt": {"encoder_hash_byte_group_vocab": 32, "use_cache": False},
    "cohere_compass": within("text_config", COMPASS),
    "cohere_compass_text": COMPASS,
    "dbrx": within("attn_config", {"rope_theta": 10000.0, "clip_qkv": 8.0}),
    "deepseek_ocr2": within(
        "text_config", {"mlp_layer_types": ["dense", "sparse"], "num_experts_per_tok": 2}
    ),
    "edgetam": within(
        "vision_config", EDGETAM | {"backbone_feature_sizes": [[16, 16], [8, 8], [4, 4]]}
    ),
    "edgetam_vision_model": EDGETAM,
    "efficientnet": EFFICIENTNET,
    "emu3": {"vocabulary_map": {"<image>": 100, "<|extra_200|>": 101}}
    | within("vq_config", {"base_channels": 32, "hidden_size": 128}),
    "fast_vlm": within("vision_config", {"architecture": "fastvit_mci0", "hidden_size": 1024}),
    "granite4_vision": {"deepstack_layer_map": [[-1, 0]], "downsample_rate": "1/2"},
    "granitemoehybrid": {"layer_types": HYBRID},
    "hunyuan_vl": within("text_config", HUNYUAN),
    "hunyuan_vl_text": HUNYUAN,
    "instructblip": BLIP,
    "instructblipvideo": {"video_token_index": 100, "num_query_tokens": 4},
    "kosmos-2": {"latent_query_num": 4},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "lw_detr": {
        "projector_scale_factors": [1.0],
        "backbone_config/image_size": 128,
        "num_feature_levels": 1,
        "projector_in_channels": [64],
        "projector_out_channels": 64,
    },
    "mimi_decoder": FILTERS,
    "mistral_large4": {"text_config/kv_source_layers": None},
    "mistral_large4_text": {"kv_source_layers": None},
    "moonshine_streaming": {"num_key_value_heads": 4},
    # At another width it has layers that `to` does not move.
    "oneformer": {"conv_dim": 64},
    "pe_audio_video": within("audio_video_config/video_config/vision_config", SMALL_VIT),
    "pe_video": within("video_config/vision_config", SMALL_VIT),
    "pe_video_encoder": within("vision_config", SMALL_VIT),
    "perceiver": {"d_latents": 64, "num_latents": 8, "num_self_attends_per_block": 2},
    "perception_lm": within(
        "vision_config", SMALL_VIT | {"model_args": SMALL_VIT["model_args"] | {"embed_dim": 192}}
    ),
    "pocket_tts_audio_tokenizer_decoder": FILTERS,
    "pp_doclayout_v2": {
        "decoder_in_channels": [64] * 3,
        "class_thresholds": [0.5] * 2,
        "class_order": [0, 1],
    },
    "pp_ocrv5_server_det": TEXT_DETECTOR,
    "qwen2_5_omni_thinker": {"vision_start_token_id": 101, "text_config/rope_parameters": SECTIONS},
    "qwen3_omni_moe_thinker": {"vision_start_token_id": 101},
    "qwen4_exp": within("text_config", QWEN4),
    "qwen4_exp_text": QWEN4,
    "reformer": {"is_decoder": True, "axial_pos_embds_dim": [16, 48], "hash_seed": 0},
    "sam": SAM,
    "sam2": within("vision_config", SAM2_VISION) | {"prompt_encoder_config/image_size": 128},
    "sam2_hiera_det_model": HIERA,
    "sam2_vision_model": SAM2_VISION,
    "sam_hq": SAM | {"mask_decoder_config/vit_dim": 64},
    "seggpt": {"image_size": [128, 64], "merge_index": 0, "intermediate_hidden_state_indices": [1]},
    "step3p7": {"text_config/sliding_window": 8},
    "t5gemma2_encoder": within("text_config", {"dropout_rate": 0.0}),
    "textnet": {"image_size": [64, 64]},
    "timm_backbone": {"backbone": "resnet10t"},
    "timm_wrapper": {"architecture": "resnet10t"},
    "tvp": {"max_img_size": 64, "visual_prompt_size": 8, "num_frames": 2},
    "uvdoc": {
        "backbone_config/out_indices": [1, 2, 3, 4, 5, 6],
        "backbone_config/out_features": None,
    },
    "vibevoice": within("audio_config", FILTERS) | within("semantic_model_config", FILTERS),
    "vibevoice_acoustic_tokenizer": FILTERS,
    "vibevoice_acoustic_tokenizer_decoder": FILTERS,
    "vibevoice_acoustic_tokenizer_encoder": FILTERS,
    "vibevoice_asr": within("acoustic_tokenizer_encoder_config", FILTERS)
    | within("semantic_tokenizer_encoder_config", FILTERS),
    "vits": {"noise_scale": 0.0, "noise_scale_duration": 0.0, "upsample_initial_channel": 32},
    "xmod": {"default_language": "en_XX"},
    "zamba": ZAMBA
    | {"num_hidden_layers": 3, "layers_block_type": ["linear_attention", "hybrid", "hybrid"]},
    "zamba2": ZAMBA | {"mamba_headdim": 64, "hybrid_layer_ids": [1]},
    "zoedepth": {"backbone_config/num_hidden_layers": 4} | STAGES,
}


def apply(name, config):
    for path, value in SETTINGS.get(name, {}).items():
        *parts, key = path.split("/")
        inner = config
        for part in parts:
            inner = inner[part]
        inner[key] = copy.deepcopy(value)
    return config
