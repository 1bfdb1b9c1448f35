"""Programs on public libraries, each of which returns numbers that PyTorch must give too.

They know only `torch`. compare_libraries.py runs them with ctorch standing in, and then with
PyTorch. The two draw different random numbers, so weights and data come from NumPy.
"""

import shutil

import numpy as np
import torch

QUICK, PUBLISHED = {}, {}
TEXTS = ["A small runtime runs this library.", "The weather is awful today, and I hate it."]


def quick(program):
    QUICK[program.__name__] = program
    return program


def published(program):
    """A program that downloads a model's published weights."""
    PUBLISHED[program.__name__] = program
    return program


def data(*shape, seed=0):
    return torch.from_numpy(np.random.RandomState(seed).uniform(-1, 1, shape).astype(np.float32))


def tokens(*shape, seed=0):
    return torch.from_numpy(np.random.RandomState(seed).randint(3, 40, shape))


def picture(seed=0, size=(60, 80)):
    from PIL import Image

    coarse = np.random.RandomState(seed).randint(0, 256, (6, 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size[::-1], Image.Resampling.BICUBIC)


@torch.no_grad()
def filled(model):
    for seed, (_, weight) in enumerate(sorted(model.named_parameters(), key=lambda x: x[0])):
        values = data(*weight.shape, seed=seed)
        weight.copy_(1 + values / 4 if weight.ndim < 2 else values / weight[0].numel() ** 0.5)
    return model


def with_gradients(model, output):
    (output * data(*output.shape, seed=9)).mean().backward()
    norms = [each.grad.norm() for each in model.parameters() if each.grad is not None]
    return output, torch.stack(norms)


def first_saved(folder, name):
    """What the first framework to come here saved as `name`, which is ctorch."""
    shared = folder.parent / name
    if not shared.exists():
        shutil.copytree(folder / name, shared)
    return shared


def tiny_llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 40}
    config = LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, pad_token_id=0)
    return filled(LlamaForCausalLM(config))


@quick
def generate(folder):
    from transformers import AutoModelForCausalLM

    tiny_llama().save_pretrained(folder / "llama")
    model = AutoModelForCausalLM.from_pretrained(first_saved(folder, "llama"))
    prompt, mask = tokens(2, 5), torch.tensor([[0, 0, 1, 1, 1], [1] * 5])
    ways = [{}, {"num_beams": 3}, {"cache_implementation": "static"}, {"repetition_penalty": 1.5}]
    ways.append({"do_sample": True, "top_k": 1, "top_p": 0.9, "temperature": 0.7})
    return [model.generate(prompt, attention_mask=mask, max_new_tokens=6, **way) for way in ways]


@quick
def pipeline_on_a_list(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import BertForTokenClassification, PreTrainedTokenizerFast, pipeline

    words = Tokenizer(models.WordLevel({"?": 0, "runs": 1, "is": 2, "it": 3}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="?")
    sizes = {"hidden_size": 12, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 4}
    model = BertForTokenClassification(BertForTokenClassification.config_class(**sizes))
    tagger = pipeline("token-classification", filled(model).eval(), tokenizer=tokenizer)
    results = tagger(TEXTS) + tagger(TEXTS, batch_size=2)
    return [[(each["entity"], float(each["score"])) for each in text] for text in results]


@quick
def compiled_transformer(folder):
    model = tiny_llama()
    compiled, results = torch.compile(model, backend="eager"), []
    for seed in range(3):
        batch = tokens(2, 6, seed=seed)
        loss = compiled(input_ids=batch, labels=batch).loss
        loss.backward()
        results += [loss, model.lm_head.weight.grad.clone()]
    return results


@quick
def mixture_of_experts(folder):
    from transformers import MixtralConfig, MixtralForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 40}
    model = MixtralForCausalLM(MixtralConfig(**sizes, num_attention_heads=8, num_local_experts=4))
    return with_gradients(model, filled(model)(tokens(2, 6)).logits)


@quick
def trainer_with_lora(folder):
    from peft import LoraConfig, PeftModel, get_peft_model
    from transformers import Trainer, TrainingArguments

    def train(**resuming):
        model = get_peft_model(tiny_llama(), LoraConfig(r=2, target_modules=["q_proj", "v_proj"]))
        rows = [{"input_ids": row, "labels": row} for row in tokens(4, 6)]
        arguments = TrainingArguments(
            folder / "run",
            max_steps=4,
            save_steps=2,
            learning_rate=0.01,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,  # a step sees every row, so shuffling does not matter
            gradient_checkpointing=True,
            report_to="none",
            disable_tqdm=True,
            use_cpu=True,
        )
        trainer = Trainer(filled(model), arguments, train_dataset=rows, eval_dataset=rows)
        trainer.train(**resuming)
        return trainer.evaluate()["eval_loss"]

    whole = train()
    resumed = train(resume_from_checkpoint=str(folder / "run/checkpoint-2"))
    saved = first_saved(folder, "run") / "checkpoint-4"
    model = PeftModel.from_pretrained(tiny_llama(), saved).merge_and_unload()
    return whole, resumed, model(tokens(1, 4)).logits, torch.load(saved / "optimizer.pt")["state"]


@quick
def accelerate_keeps_integers(folder):
    from accelerate import init_empty_weights
    from accelerate.utils import set_module_tensor_to_device

    with init_empty_weights():
        layer = torch.nn.Linear(2, 2)
    layer.register_buffer("ids", torch.zeros(2, dtype=torch.int64))
    for name, value in {"ids": torch.tensor([257, 1001]), "weight": data(2, 2)}.items():
        set_module_tensor_to_device(layer, name, "cpu", value, dtype=torch.bfloat16)
    return layer.ids, layer.weight, layer.bias.device.type


@quick
def safetensors_and_einops(folder):
    import einops
    from einops.layers.torch import Rearrange
    from safetensors.torch import load, load_file, save, save_file

    tensors = {"a": data(2, 3, 4), "b": tokens(3), "c": data(4).bfloat16(), "d": data(2) > 0}
    save_file(tensors, folder / "tensors.safetensors")
    loaded = load_file(folder / "tensors.safetensors")
    pooled = einops.reduce(loaded["a"], "b c (w 2) -> b w c", "max")
    return loaded, load(save(tensors)), Rearrange("b w c -> (c b) w")(pooled)


@quick
def torchvision_models(folder):
    from torchvision import models

    nets = [models.resnet18(num_classes=4), models.mobilenet_v3_small(num_classes=4)]
    nets.append(models.VisionTransformer(32, 8, 1, 2, 16, 32, num_classes=4))
    return [with_gradients(net, filled(net).eval()(data(2, 3, 32, 32))) for net in nets]


@quick
def torchvision_data(folder):
    from torchvision import datasets, transforms, utils

    for index in range(4):
        (folder / f"images/{index % 2}").mkdir(parents=True, exist_ok=True)
        picture(index).save(folder / f"images/{index % 2}/{index}.png")
    steps = [transforms.ToTensor(), transforms.Resize(24), transforms.CenterCrop(20)]
    steps += [transforms.GaussianBlur(3, 1.0), transforms.Normalize([0.5] * 3, [0.2] * 3)]
    images = datasets.ImageFolder(folder / "images", transforms.Compose(steps))
    batches = list(torch.utils.data.DataLoader(images, batch_size=2, num_workers=1))
    return batches, utils.make_grid(batches[0][0], normalize=True)


@quick
def torchvision_boxes(folder):
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    image = v2.ToImage()(picture())
    boxes = tv_tensors.BoundingBoxes([[5, 9, 30, 40]], format="XYXY", canvas_size=(60, 80))
    steps = [v2.ToDtype(torch.float32, scale=True), v2.RandomHorizontalFlip(1), v2.Resize(30)]
    steps += [v2.Pad(2), v2.ColorJitter(hue=(0.1, 0.1)), v2.RandomRotation((90, 90))]
    image, boxes = v2.Compose(steps)(image, boxes.clone())
    return image, boxes, type(boxes).__name__, v2.Resize(47)(v2.ToImage()(picture()))


@quick
def timm_models(folder):
    import timm.optim

    names = ["test_vit", "test_convnext", "test_efficientnet", "test_resnet"]
    nets = [filled(timm.create_model(name, num_classes=4)).eval() for name in names]
    results = [with_gradients(net, net(data(1, 3, 160, 160))) for net in nets]
    timm.optim.create_optimizer_v2(nets[0], "lamb", lr=0.01).step()
    return results, nets[0].head.weight


@quick
def lightning_resumed(folder):
    import lightning
    import torchmetrics

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = filled(torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh()))
            self.score = torchmetrics.AUROC("multiclass", num_classes=3)
            self.example_input_array = data(2, 4)

        def forward(self, x):
            return self.net(x)

        def training_step(self, batch):
            return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

        def validation_step(self, batch):
            self.score.update(self(batch[0]), batch[1])
            self.log("score", self.score)

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), 0.05)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    def fit(epochs, **resuming):
        rows = torch.utils.data.TensorDataset(data(12, 4), tokens(12) % 3)
        loader = torch.utils.data.DataLoader(rows, batch_size=4)
        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            folder / "lightning", "first", every_n_train_steps=3
        )
        quiet = {"logger": False, "enable_progress_bar": False, "accelerator": "cpu"}
        trainer = lightning.Trainer(
            max_epochs=epochs, callbacks=[saver], gradient_clip_val=1, **quiet
        )
        trainer.fit(Classifier(), loader, loader, **resuming)
        return trainer

    lightning.seed_everything(0)
    fit(1)  # which saves at the last batch of the epoch
    saved = first_saved(folder, "lightning") / "first.ckpt"
    Classifier.load_from_checkpoint(saved)
    trainer = fit(3, ckpt_path=saved)
    flops = lightning.pytorch.utilities.model_summary.ModelSummary(trainer.model).flop_counts
    return trainer.model.state_dict(), trainer.callback_metrics, sum(flops["net"].values())


@quick
def diffusers_unet(folder):
    from diffusers import DDIMScheduler, UNet2DModel

    blocks = {"down_block_types": ["DownBlock2D", "AttnDownBlock2D"], "layers_per_block": 1}
    blocks |= {"up_block_types": ["AttnUpBlock2D", "UpBlock2D"], "block_out_channels": [8, 16]}
    filled(UNet2DModel(8, norm_num_groups=4, **blocks)).save_pretrained(folder / "unet")
    net, scheduler = UNet2DModel.from_pretrained(first_saved(folder, "unet")), DDIMScheduler()
    scheduler.set_timesteps(3)
    sample = data(2, 3, 8, 8)
    for step in scheduler.timesteps:
        sample = scheduler.step(net(sample, step).sample, step, sample).prev_sample
    return with_gradients(net, sample)


@published
def text_generation(folder):
    from transformers import pipeline

    chat = [{"role": "user", "content": "What is the capital of France?"}]
    prompts = {"distilbert/distilgpt2": TEXTS[0], "HuggingFaceTB/SmolLM2-135M-Instruct": chat}
    return [
        pipeline("text-generation", name, dtype="float32")(text, max_new_tokens=8, do_sample=False)
        for name, text in prompts.items()
    ]


@published
def bert(folder):
    from transformers import pipeline

    return pipeline("fill-mask", "google-bert/bert-base-uncased")("Paris is the [MASK] of France.")


@published
def t5(folder):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    name = "google-t5/t5-small"
    texts = [f"translate English to German: {text}" for text in TEXTS]
    inputs = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    model = AutoModelForSeq2SeqLM.from_pretrained(name)
    return model.generate(**inputs, max_new_tokens=8, num_beams=2)


@published
def vit(folder):
    from transformers import pipeline

    return pipeline("image-classification", "google/vit-base-patch16-224")(picture(), top_k=3)


@published
def whisper(folder):
    from transformers import pipeline

    time = np.arange(16000, dtype=np.float32) / 16000
    sound = np.sin(2000 * time * (1 + time)) * np.sin(20 * time)
    listener = pipeline("automatic-speech-recognition", "openai/whisper-tiny")
    features = listener.feature_extractor(sound, sampling_rate=16000, return_tensors="pt")
    logits = listener.model(**features, decoder_input_ids=torch.tensor([[50258]])).logits
    return logits, listener(sound, generate_kwargs={"max_new_tokens": 4, "language": "en"})


@published
def timm_resnet(folder):
    import timm.data

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model(prepare(picture())[None])


@published
def sentence_embeddings(folder):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    plain = model.encode(TEXTS)
    model.append(filled(Dense(384, 8, activation_function=torch.nn.ReLU())))
    model.save(str(folder / "sentences"), create_model_card=False)
    loaded = SentenceTransformer(str(first_saved(folder, "sentences")))
    return plain, model.similarity(plain, plain), loaded.encode(TEXTS)
