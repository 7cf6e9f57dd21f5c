# ResNet, with the weights of timm's or torchvision's models. Images are RGB, normalised as the weights expect.
#   tape compile resnet.tl --weights FOLDER -o resnet.tape

import nn

const precision = f32
const architecture = "resnet18"
const num_classes = 1000
const size = 224

const model_type = none
const global_pool = "avg"
assert model_type in [none, "timm_wrapper"], "the config is for transformers' " + model_type + " model, whose weights have other names"
assert global_pool == "avg", "global_pool cannot be " + global_pool
known = [("resnet18", false, [2, 2, 2, 2]), ("resnet34", false, [3, 4, 6, 3]), ("resnet50", true, [3, 4, 6, 3]),
         ("resnet101", true, [3, 4, 23, 3]), ("resnet152", true, [3, 8, 36, 3])]
chosen = [row for row in known if row[0] == architecture]
assert len(chosen) == 1, "the architecture is one of " + [row[0] for row in known] + ", not " + architecture
bottleneck, depths = chosen[0][1:]
expansion = 4 if bottleneck else 1

dim batch <= 4096

fn Conv(inputs, outputs, kernel, stride = 1) {
  return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias = false, dtype = precision)
}
fn Norm(channels) { return nn.BatchNorm2d(channels) }

module Block(inputs, width, stride) {
  outputs = width * expansion
  conv1 = Conv(inputs, width, 1) if bottleneck else Conv(inputs, width, 3, stride)
  bn1 = Norm(width)
  conv2 = Conv(width, width, 3, stride if bottleneck else 1)
  bn2 = Norm(width)
  if bottleneck { conv3, bn3 = Conv(width, outputs, 1), Norm(outputs) }
  downsample = [Conv(inputs, outputs, 1, stride), Norm(outputs)] if stride > 1 or inputs != outputs else []

  fn forward(x) {
    y = bn2(conv2(relu(bn1(conv1(x)))))
    if bottleneck { y = bn3(conv3(relu(y))) }
    for layer in downsample { x = layer(x) }
    return relu(x + y)
  }
}

fn Stage(number) {
  width = 64 * 2 ** number
  first = Block(64, width, 1) if number == 0 else Block(width // 2 * expansion, width, 2)
  return [first] + [Block(width * expansion, width, 1) for each in range(1, depths[number])]
}

module ResNet {
  conv1, bn1 = Conv(3, 64, 7, 2), Norm(64)
  layer1, layer2, layer3, layer4 = [Stage(number) for number in range(4)]
  fc = nn.Linear(512 * expansion, num_classes, dtype = precision)

  fn forward(x) {
    x = max_pool2d(relu(bn1(conv1(x))), 3, stride = 2, padding = 1)
    for block in layer1 + layer2 + layer3 + layer4 { x = block(x) }
    return fc(global_avg_pool(x))
  }
}

model = ResNet()

export fn classify(images: precision[batch, 3, size, size]) -> (logits) { return model(images) }
