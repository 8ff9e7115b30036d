"""Writes LoRA adapters as PEFT loads them."""

from pathlib import Path

import numpy as np

from longloom.common.base import hub
from longloom.common.nn.parameters import Parameters
from longloom.common.weights.safetensors_files import write_safetensors
from longloom.gpt2_qa import lora
from longloom.gpt2_qa.compat.hugging_face import write_json
from longloom.gpt2_qa.compat.weight_names import hugging_face_names, parts
from longloom.gpt2_qa.config import ModelConfig


def write(folder: Path, parameters: Parameters, config: ModelConfig, base: str | None) -> None:
    """Queries, keys and values share one `lora_A`, which each of them gets a copy of."""
    tensors, targets = {}, set()
    for kernel, down, up in lora.adapters(parameters):
        names = [name.removesuffix(".weight") for name in hugging_face_names(kernel, config)]
        for name, own in zip(names, parts(up, len(names), config), strict=True):
            tensors[f"base_model.model.{name}.lora_A.weight"] = np.ascontiguousarray(down.T)
            tensors[f"base_model.model.{name}.lora_B.weight"] = np.ascontiguousarray(own.T)
            targets.add(name.rpartition(".")[2])
    write_safetensors(folder / "adapter_model.safetensors", tensors)
    hub_name, revision = (
        hub.split_revision(base) if base and hub.is_hub_name(base) else (base, None)
    )
    record = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": hub_name,
        "revision": revision,
        "r": config.lora_rank,
        "lora_alpha": config.lora_scale * config.lora_rank,
        "lora_dropout": 0.0,
        "bias": "none",
        "fan_in_fan_out": config.is_gpt2,
        "target_modules": sorted(targets),
        "inference_mode": True,
    }
    write_json(folder / "adapter_config.json", record)
