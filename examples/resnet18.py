"""Classify an image with ResNet-18's published weights. Needs huggingface_hub and pillow."""

import argparse
import json
from pathlib import Path

import numpy as np

import ctorch
from ctorch import nn
from ctorch.nn import functional as F

NAME = "timm/resnet18.a1_in1k"
LABELS = "microsoft/resnet-50"  # its configuration names the same 1,000 ImageNet classes


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            shrink = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shrink, nn.BatchNorm2d(outputs))

    def forward(self, x):
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(inputs, outputs), Block(outputs, outputs))
            for inputs, outputs in [(64, 64), (64, 128), (128, 256), (256, 512)]
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, images):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(images))), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def pretrained():
    from huggingface_hub import hf_hub_download

    model = ResNet18().eval()
    model.load_state_dict(ctorch.load(hf_hub_download(NAME, "model.safetensors")))
    return model


def main():
    from huggingface_hub import hf_hub_download
    from PIL import Image, ImageOps

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    picture = ImageOps.fit(Image.open(parser.parse_args().image).convert("RGB"), (224, 224))
    mean, deviation = ctorch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    pixels = (ctorch.tensor(np.asarray(picture)) / 255 - mean) / deviation

    names = json.loads(Path(hf_hub_download(LABELS, "config.json")).read_text())["id2label"]
    with ctorch.inference_mode():
        chances = pretrained()(pixels.permute(2, 0, 1)[None])[0].softmax(0)
    for chance, label in zip(*chances.topk(3), strict=True):
        print(f"{chance:6.1%}  {names[str(label.item())]}")


if __name__ == "__main__":
    main()
