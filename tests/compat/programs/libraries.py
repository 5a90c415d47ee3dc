"""Uses other libraries as their manuals show, on small models with random weights, and pickles what each case gives.

usage: libraries.py FOLDER [CASE ...]

The first run leaves its models in FOLDER/models. A later run loads those, whichever library wrote them.
"""

import importlib.metadata
import os
import pickle
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import torch

os.environ.update(HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1")
if torch.__name__ == "torch":
    # torchvision's extension does not load beside PyTorch's CPU build, and its import needs these schemas.
    for op in ("nms", "qnms"):
        torch.library.define(f"torchvision::{op}", "(Tensor boxes, Tensor scores, float threshold) -> Tensor")

FOLDER = Path(sys.argv[1])
SENTENCES = ["the cat sat on the mat", "a dog ran", "the tree was not very good"]
WORDS = ["[PAD]", "[UNK]", *sorted(set(" ".join(SENTENCES).split()))]
SIZES = {"vocab_size": len(WORDS), "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
SIZES |= {"num_hidden_layers": 2, "initializer_range": 0.3, "pad_token_id": 0}
CASES = {}


def case(*libraries):
    """Declare a case, and the distributions whose working it shows."""
    return lambda function: CASES.setdefault(function.__name__, (function, libraries))[0]


def tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]", padding_side="left")


def stored(name, build):
    """The folder of a saved model. Only the first run builds it."""
    folder = FOLDER / "models" / name
    if not folder.exists():
        build().save_pretrained(folder)
        tokenizer().save_pretrained(folder)
    torch.manual_seed(0)
    return str(folder)


def decoder(stored_as="float32", **options):
    """It has a layer of full attention and one with a sliding window, and tied embeddings."""
    from transformers import AutoModelForCausalLM, Qwen2Config

    layers = {"layer_types": ["full_attention", "sliding_attention"], "use_sliding_window": True, "sliding_window": 4}
    config = Qwen2Config(**SIZES, **layers, num_key_value_heads=1, tie_word_embeddings=True)
    folder = stored(stored_as, lambda: AutoModelForCausalLM.from_config(config).to(getattr(torch, stored_as)))
    return AutoModelForCausalLM.from_pretrained(folder, **options)


def encoder():
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(**SIZES, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    return stored("encoder", lambda: BertForSequenceClassification(config))


def prompts():
    return tokenizer()(SENTENCES[:2], padding=True, return_tensors="pt")


def points():
    x = torch.tensor(np.random.default_rng(0).standard_normal((16, 4), np.float32))
    return x, (x[:, 0] > 0).long()


@case("transformers", "safetensors")
def each_stored_dtype():
    models = [decoder(dtype) for dtype in ("float32", "bfloat16", "float16", "float64")]
    tied = [model.lm_head.weight is model.model.embed_tokens.weight for model in models]
    widened = decoder("bfloat16", dtype="float32", device_map="cpu")
    return [(str(model.dtype), model.state_dict()) for model in models], tied, widened(**prompts()).logits[:, -1]


@case("transformers")
def generate():
    model, found = decoder(), {}
    for name, settings in {
        "greedy": {},
        "uncached": {"use_cache": False},
        "static": {"cache_implementation": "static"},
        "quantized": {"cache_implementation": "quantized", "cache_config": {"backend": "fp8"}},
        "beams": {"num_beams": 2, "no_repeat_ngram_size": 2},
        "sampled": {"do_sample": True, "top_k": 9, "top_p": 0.9, "temperature": 3.0, "repetition_penalty": 1.2},
    }.items():
        torch.manual_seed(1)
        used = decoder(layer_types=["full_attention"] * 2, sliding_window=None) if name == "quantized" else model
        found[name] = used.generate(**prompts(), max_new_tokens=4, **settings)
    return found


@case("transformers")
def stream_from_a_thread():
    from threading import Thread

    from transformers import TextIteratorStreamer

    streamer = TextIteratorStreamer(tokenizer(), skip_prompt=True, timeout=120)
    settings = {"inputs": prompts().input_ids[:1], "streamer": streamer, "max_new_tokens": 3}
    Thread(target=decoder().generate, kwargs=settings).start()
    return list(streamer)


@case("transformers")
def encoder_decoder():
    from transformers import T5Config, T5ForConditionalGeneration

    config = T5Config(vocab_size=len(WORDS), d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=2)
    config.decoder_start_token_id = 0
    model = T5ForConditionalGeneration.from_pretrained(stored("t5", lambda: T5ForConditionalGeneration(config)))
    found = model.generate(**prompts(), max_new_tokens=3, output_logits=True, return_dict_in_generate=True)
    return found.sequences, found.logits


@case("transformers")
def mixture_of_experts():
    from transformers import MixtralConfig, MixtralForCausalLM

    config = MixtralConfig(**SIZES, num_key_value_heads=1, num_local_experts=3)
    model = MixtralForCausalLM.from_pretrained(stored("experts", lambda: MixtralForCausalLM(config)))
    tokens = prompts().input_ids[:1]
    (loss := model(tokens, labels=tokens).loss).backward()
    return loss, model.model.layers[0].mlp.experts.down_proj.grad


@case("transformers")
def pipeline():
    from transformers import pipeline

    return pipeline("text-classification", encoder())(SENTENCES, batch_size=2)


@case("transformers", "accelerate")
def train_and_resume():
    from transformers import AutoModelForSequenceClassification, Trainer, TrainingArguments

    rows = [{**tokenizer()(text), "label": n % 2} for n, text in enumerate(SENTENCES * 2)]

    def losses(folder, resume):
        arguments = TrainingArguments(
            folder, max_steps=3, per_device_train_batch_size=2, save_steps=1, logging_steps=1, learning_rate=1e-2
        )
        model = AutoModelForSequenceClassification.from_pretrained(encoder())
        trainer = Trainer(model, arguments, train_dataset=rows, eval_dataset=rows, processing_class=tokenizer())
        trainer.train(resume)
        return [each["loss"] for each in trainer.state.log_history if "loss" in each], trainer.evaluate()["eval_loss"]

    first = FOLDER / "models" / "run"
    whole = losses(str(FOLDER / "second" if first.exists() else first), None)
    return whole, losses(str(FOLDER / "resumed"), str(first / "checkpoint-1"))


@case("peft")
def lora():
    from peft import LoraConfig, PeftModel, get_peft_model

    model, tokens = get_peft_model(decoder(), LoraConfig(r=2, target_modules=["q_proj", "v_proj"])), prompts().input_ids
    optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], lr=0.1)
    for _ in range(2):
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
    loaded = PeftModel.from_pretrained(decoder(), stored("adapter", lambda: model))
    return [each.merge_and_unload()(tokens).logits for each in (model, loaded)]


@case("accelerate")
def weights_on_disk():
    from accelerate import cpu_offload, disk_offload, init_empty_weights

    with init_empty_weights():
        empty = torch.nn.Linear(2, 3)
    offloaded = [cpu_offload(decoder(), "cpu"), disk_offload(decoder(), FOLDER / torch.__name__, "cpu")]
    return repr(empty.weight), [(model(**prompts()).logits[:, -1], model.lm_head.weight.is_meta) for model in offloaded]


@case("sentence-transformers")
def embed():
    from sentence_transformers import SentenceTransformer, util

    model = SentenceTransformer(encoder())
    vectors = model.encode(SENTENCES, convert_to_tensor=True, normalize_embeddings=True)
    return vectors, model.similarity(vectors, vectors), util.semantic_search(vectors[:1], vectors, top_k=2)


@case("timm")
def image_classifier():
    import timm.optim

    model = timm.create_model("test_vit", num_classes=3, img_size=32, depth=1)
    folder = FOLDER / "models" / "timm.pt"
    if not folder.exists():
        torch.save(model.state_dict(), folder)
    timm.models.load_checkpoint(model, str(folder))
    model(torch.linspace(-1, 1, 3 * 32 * 32).view(1, 3, 32, 32)).square().sum().backward()
    timm.optim.create_optimizer_v2(model, "sgd", lr=0.1).step()
    return model.head.weight


@case("lightning", "torchmetrics")
def lightning_fit():
    import lightning
    import torchmetrics

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.metric = torch.nn.Linear(4, 2), torchmetrics.AUROC("binary")

        def training_step(self, batch):
            self.metric.update(self.net(batch[0]).softmax(-1)[:, 1].detach(), batch[1])
            return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    trainer = lightning.Trainer(max_epochs=1, default_root_dir=FOLDER / torch.__name__, logger=False)
    trainer.fit(model := Classifier(), torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*points()), 8))
    return Classifier.load_from_checkpoint(
        trainer.checkpoint_callback.best_model_path
    ).net.weight, model.metric.compute()


@case("stable-baselines3")
def policy_gradient():
    from stable_baselines3 import A2C

    A2C("MlpPolicy", "CartPole-v1", seed=1, policy_kwargs={"net_arch": [4]}).learn(10).save(FOLDER / "policy")
    return A2C.load(FOLDER / "policy").policy.action_net.weight


@case("diffusers")
def denoise():
    from diffusers import DDIMScheduler, UNet2DModel

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [8]}
    net = UNet2DModel.from_pretrained(
        stored("unet", lambda: UNet2DModel(4, layers_per_block=1, norm_num_groups=2, **blocks))
    )
    scheduler, image = DDIMScheduler(), torch.randn(1, 3, 4, 4)
    scheduler.set_timesteps(2)
    with torch.no_grad():
        return scheduler.step(net(image, 500).sample, 500, image).prev_sample


@case("kornia")
def warp():
    import kornia

    image = torch.linspace(0, 1, 3 * 8 * 8).view(1, 3, 8, 8).square()
    return kornia.geometry.rotate(kornia.color.rgb_to_grayscale(image), torch.tensor([30.0]))


@case("einops")
def rearrange():
    import einops
    from einops.layers.torch import EinMix, Rearrange, Reduce

    mix = EinMix("b t c -> b t d", weight_shape="c d", bias_shape="d", c=2, d=3)
    net = torch.nn.Sequential(Rearrange("b (t c) -> b t c", c=2), mix, Reduce("b t d -> b d", "max"))
    (result := net(points()[0])).sum().backward()
    return einops.einsum(result, result, "a d, b d -> a b"), mix.weight.grad


@case("gpytorch")
def gaussian_process():
    import gpytorch

    class Model(gpytorch.models.ExactGP):
        def __init__(self, x, y):
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            self.mean, self.kernel = gpytorch.means.ConstantMean(), gpytorch.kernels.RBFKernel()

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    x, y = points()[0], points()[0][:, 0].sin()
    model = Model(x, y)
    gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)(model(x), y).neg().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    predicted = model.eval().likelihood(model(x[:3] / 2))
    return model.kernel.lengthscale, predicted.mean, predicted.variance


@case("torchdiffeq")
def neural_ode():
    from torchdiffeq import odeint, odeint_adjoint

    layer, times = torch.nn.Linear(2, 2), torch.tensor([0.0, 0.5])
    problem = (lambda time, state: layer(state).tanh(), torch.ones(2), times)
    path = odeint_adjoint(*problem, rtol=1e-5, atol=1e-6, adjoint_params=list(layer.parameters()))
    path[-1].sum().backward()
    return path, layer.weight.grad, odeint(*problem, method="rk4")


@case("skorch")
def estimator():
    from skorch import NeuralNetClassifier

    x, y = (each.numpy() for each in points())
    net = NeuralNetClassifier(torch.nn.Linear(4, 2), criterion=torch.nn.CrossEntropyLoss, max_epochs=2, verbose=0)
    return pickle.loads(pickle.dumps(net.fit(x, y))).predict_proba(x), net.history[:, "train_loss"]


def plain(value):
    """The value with NumPy arrays for its tensors, each after its dtype."""
    if isinstance(value, torch.Tensor):
        return str(value.dtype), value.detach().double().numpy()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def main():
    warnings.simplefilter("ignore")
    (FOLDER / "models").mkdir(parents=True, exist_ok=True)
    answers, failures, versions = {}, {}, {}
    for name in sys.argv[2:] or CASES:
        function, libraries = CASES[name]
        versions |= {library: importlib.metadata.version(library) for library in libraries}
        torch.manual_seed(0)
        try:
            answers[name] = plain(function())
        except Exception:
            failures[name] = traceback.format_exc()
    (FOLDER / f"{torch.__name__}.pickle").write_bytes(pickle.dumps((answers, failures, versions)))


if __name__ == "__main__":
    main()
