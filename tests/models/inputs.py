"""Makes inputs for any Transformers model, by what its forward's parameters are called."""

import inspect
import itertools

import torch

BATCH = 2


def setting(config, names, default, parts=()):
    """The first of these that is set, in the named inner configurations or else the outer."""
    configs = [getattr(config, f"{part}_config", None) for part in parts] + [config]
    found = (getattr(each, name, None) for each in configs for name in names.split())
    return next((value for value in found if value), default)


def padding_mask(length):
    mask = torch.ones(BATCH, length, dtype=torch.long)
    mask[1, : length // 4] = 0
    return mask


def words(length, first=3):
    return torch.randint(first, first + 20, (BATCH, length))


def text(model, length):
    boxes = torch.randint(0, 30, (BATCH, length, 4)).sort().values
    return {
        "input_ids": words(length, first=4),
        "attention_mask": padding_mask(length),
        "bbox": boxes,
        "visual_feats": torch.randn(BATCH, 3, setting(model.config, "visual_feat_dim", 1)),
        "visual_pos": torch.rand(BATCH, 3, 4),
    }


def image_shape(config):
    parts = ("vision", "backbone", "encoder")
    size = setting(config, "image_size img_size", 64, parts)
    sides = [size] * 2 if isinstance(size, int) else list(size)[-2:]
    return [setting(config, "num_channels in_channels", 3, parts), *sides]


def images(model, length):
    pixels = torch.randn(BATCH, *image_shape(model.config))
    # A prompt's image is stacked on top of it, to make up the configured size.
    is_half = "prompt_pixel_values" in parameters(model)
    return {"pixel_values": pixels.chunk(1 + is_half, 2)[0], "task_inputs": words(77)}


def image_pairs(model, length):
    return {"pixel_values": torch.rand(BATCH, 2, *image_shape(model.config))}


def videos(model, length):
    frames = setting(model.config, "num_frames frames_per_clip", 2, ["vision"])
    clip = torch.randn(BATCH, frames, *image_shape(model.config))
    seen = torch.ones(BATCH, length, frames, dtype=torch.long)
    return {"pixel_values": clip, "pixel_values_videos": clip, "image_attention_mask": seen}


def image_grids(model, length):
    patch = setting(model.config, "patch_size spatial_patch_size", 14, ["vision"])
    frames = setting(model.config, "temporal_patch_size patch_temporal", 1, ["vision"])
    grid = torch.tensor([[1, 4, 4]] * BATCH)
    patches = torch.randn(BATCH * 16, 3 * frames * patch * patch)
    places = torch.cartesian_prod(torch.arange(4), torch.arange(4)).expand(BATCH, -1, -1)
    if {"pixel_position_ids", "image_position_ids"} & parameters(model).keys():
        patches = patches.view(BATCH, 16, -1)
    return {
        **dict.fromkeys(("pixel_values", "hidden_states"), patches),
        **dict.fromkeys(("image_grid_thw", "grid_thw"), grid),
        **dict.fromkeys(("pixel_position_ids", "image_position_ids"), places),
    }


def square_patches(model, length):
    given = image_grids(model, length)
    patch = setting(model.config, "patch_size", 14, ["vision"])
    return given | {"pixel_values": torch.randn(BATCH * 16, 3, patch, patch)}


def large_images(model, length):
    return {"pixel_values": torch.randn(BATCH, 3, 192, 192)}


def codes(model, length):
    count = setting(model.config, "num_quantizers num_codebooks n_codebooks", 1)
    return {"audio_codes": torch.randint(8, (BATCH, count, length))}


def sized_images(model, length):
    sizes = torch.tensor([image_shape(model.config)[1:]] * BATCH)
    return images(model, length) | {"image_sizes": sizes}


def waves(model, length):
    samples = 400 * length
    return {
        "input_values": torch.randn(BATCH, samples),
        "attention_mask": padding_mask(samples).flip(1),
    }


def channelled_waves(model, length):
    return {"input_values": torch.randn(BATCH, 1, 400 * length)}


def bands(config):
    names = (
        "num_mel_bins feature_projection_input_dim input_feat_per_channel feature_size input_dim"
    )
    return setting(config, names, 80, ["audio", "encoder"])


def spectra(model, length):
    frames = 2 * setting(model.config, "n_window max_source_positions", 48, ["audio"])
    mask = torch.ones(BATCH, frames, dtype=torch.long)
    return {
        "input_features": torch.randn(BATCH, bands(model.config), frames),
        "input_features_mask": mask,
    }


def frames(model, length):
    count = (
        setting(model.config, "max_length", 8 * length)
        if "input_values" in parameters(model)
        else 8 * length
    )
    features = torch.randn(BATCH, count, bands(model.config))
    mask = padding_mask(count).flip(1)
    return {
        "input_features": features,
        "input_values": features,
        "attention_mask": mask,
        "input_features_mask": mask,
    }


def first_width(model):
    layers = (torch.nn.Linear, torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.LayerNorm)
    first = next(each for each in model.modules() if isinstance(each, layers))
    return first.weight.shape[min(first.weight.dim(), 2) - 1]


def first_input(model, *sizes):
    return {next(iter(parameters(model))): torch.randn(BATCH, *sizes)}


def vectors(model, length):
    return first_input(model, 8 * length, first_width(model))


def channels(model, length):
    return first_input(model, first_width(model), 8 * length)


def planes(model, length):
    return first_input(model, first_width(model), 16, 16)


def wide_frames(model, length):
    return first_input(model, setting(model.config, "max_length", 8 * length), 128)


def series(model, length):
    config = model.config
    steps = setting(config, "context_length", 64)
    channels = getattr(config, "num_input_channels", None)
    if lags := getattr(config, "lags_sequence", None):
        past, future = steps + max(lags), config.prediction_length
        return {
            "past_values": torch.rand(BATCH, past),
            "past_time_features": torch.rand(BATCH, past, config.num_time_features),
            "past_observed_mask": torch.ones(BATCH, past),
            "future_values": torch.rand(BATCH, future),
            "future_time_features": torch.rand(BATCH, future, config.num_time_features),
        }
    values = torch.randn(BATCH, steps, channels) if channels else torch.randn(BATCH, steps)
    return {"past_values": values, "freq": torch.zeros(BATCH, 1, dtype=torch.long)}


def features(model, length):
    """As wide as the first layer."""
    given = frames(model, length)
    return given | {"input_features": torch.randn(BATCH, 8 * length, first_width(model))}


def patch_rows(model, length):
    """A 4 by 4 image, flattened."""
    patches = image_grids(model, length)["pixel_values"].view(BATCH, 16, -1)
    sides = torch.full((BATCH, 2), 4)
    return {
        "pixel_values": patches,
        "spatial_shapes": sides,
        "pixel_attention_mask": padding_mask(16),
    }


def patch_strips(model, length):
    patch = setting(model.config, "patch_size", 14)
    strip = torch.randn(1, 3, patch, BATCH * 16 * patch)
    return {"pixel_values": strip, "target_sizes": torch.full((BATCH, 2), 4, dtype=torch.int32)}


def placed_patches(model, length):
    places = torch.randint(1, 5, (BATCH, length, 2))
    return {"flattened_patches": torch.cat([places, torch.randn(BATCH, length, 64)], 2)}


def masked_images(model, length):
    """With the noise that chooses the hidden patches."""
    pixels = images(model, length)["pixel_values"]
    count = pixels[0, 0].numel() // setting(model.config, "patch_size", 1) ** 2
    return {"pixel_values": pixels, "noise": torch.rand(BATCH, count)}


def long_waves(model, length):
    """In whole frames, and with the mean where a model would draw a sample."""
    wave = torch.randn(BATCH, 1, 3840 * (length // 4))
    return dict.fromkeys(("input_values", "hidden_states"), wave) | {"sample": torch.tensor(False)}


def flat_long_waves(model, length):
    return {"input_values": long_waves(model, length)["input_values"][:, 0]}


def decisions(model, length):
    widths = {"states": model.config.state_dim, "actions": model.config.act_dim, "returns_to_go": 1}
    given = {name: torch.randn(BATCH, length, width) for name, width in widths.items()}
    return given | {"timesteps": words(length), "attention_mask": padding_mask(length)}


def companions(model, length, given):
    """Makers for the parameters that go with the main input, and that a model cannot do without."""
    config, pixels, main = model.config, given.get("pixel_values"), next(iter(given.values()))
    return {
        "qformer_input_ids": lambda: words(length),
        "prompt_pixel_values": lambda: torch.randn_like(pixels),
        "prompt_masks": lambda: torch.randn_like(pixels),
        "merge_sizes": lambda: torch.ones(BATCH, dtype=torch.long),
        "past_values_padding": lambda: torch.zeros_like(given["past_values"]).long(),
        "audio_mel_mask": lambda: padding_mask(given["audio_mel"].shape[1]).flip(1) == 0,
        "image_embeds_position_mask": lambda: (
            (torch.arange(length) >= length - config.latent_query_num).repeat(BATCH, 1).long()
        ),
        "noise_sequence": lambda: torch.randn(*main.shape[:2], config.model_in_channels),
        "context_hidden_states": lambda: main.repeat(1, 1, len(config.target_layer_ids)),
    }


def with_placeholders(model, inputs):
    """A language model that takes an image wants one special word for each of its features."""
    token = setting(model.config, "image_token_id image_token_index video_token_index", None)
    if token is None or not {"input_ids", "pixel_values"} <= inputs.keys():
        return inputs
    names = ("pixel_values", "image_grid_thw", "image_sizes", "image_position_ids")
    if not (count := getattr(model.config, "num_query_tokens", None)):
        features = model.get_image_features(**{n: inputs[n] for n in names if n in inputs})
        features = getattr(features, "pooler_output", features)
        count = sum(each[..., 0].numel() for each in features) // BATCH
    ids = torch.cat([inputs["input_ids"], torch.full((BATCH, count), token), words(2)], 1)
    mask = torch.cat([inputs["attention_mask"], torch.ones(BATCH, count + 2, dtype=torch.long)], 1)
    kinds = (ids == token).long()
    return inputs | {"input_ids": ids, "attention_mask": mask, "mm_token_type_ids": kinds}


PICTURES = (
    images,
    image_grids,
    sized_images,
    videos,
    image_pairs,
    square_patches,
    large_images,
    patch_rows,
    patch_strips,
    masked_images,
)
# The last resort, for the first parameter whatever its name.
GUESSES = (vectors, channels, planes, wide_frames, long_waves, placed_patches, decisions)
SOUNDS = (waves, channelled_waves, spectra, frames, features, codes, flat_long_waves)
KINDS = {kind.__name__: kind for kind in (text, series, *SOUNDS, *PICTURES, *GUESSES)}


def parameters(model):
    return inspect.signature(model.forward).parameters


def choices(model):
    """The lists of kinds of input that may suit the model, the fullest first."""
    taken = parameters(model).keys()
    others = [
        *(PICTURES if taken & {"pixel_values", "pixel_values_videos", "grid_thw"} else ()),
        *((waves, channelled_waves) if "input_values" in taken else ()),
        *([spectra] if "input_features" in taken else ()),
        *([frames] if taken & {"input_values", "input_features"} else ()),
        *([flat_long_waves] if "input_values" in taken else ()),
        *([features] if "input_features" in taken else ()),
        *([codes] if "audio_codes" in taken else ()),
        *([series] if "past_values" in taken else ()),
    ]
    alone = [[kind.__name__] for kind in others]
    if "input_ids" not in taken:
        return alone + [[kind.__name__] for kind in GUESSES]
    return list(itertools.chain((["text", *kind] for kind in alone), [["text"]], alone))


def make(model, kinds, length):
    torch.manual_seed(length)
    inputs = {}
    for kind in reversed(kinds):
        inputs |= KINDS[kind](model, length)
    with torch.no_grad():
        inputs = with_placeholders(model, inputs)
    if getattr(model.config, "is_encoder_decoder", False):
        inputs["decoder_input_ids"] = words(length // 2 + 1)
    for name, maker in companions(model, length, inputs).items():
        inputs |= {name: maker()} if name in parameters(model) else {}
    return {name: value for name, value in inputs.items() if name in parameters(model)}
