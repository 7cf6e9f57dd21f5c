# Trains a new last layer on a pretrained ResNet. resnet.tl has the model's constants, and takes the checkpoint as its --weights.
#   tape compile resnet_head.tl --weights FOLDER --set num_classes=5 --partial -o head.tape

import optim
import resnet

const lr = 1e-3
const last_stage_lr = 0.0           # above 0, the last stage of the backbone trains too

model, batch, size = resnet.model, resnet.batch, resnet.size
freeze(model)
unfreeze(model.fc)
groups = []
if last_stage_lr > 0 {
  unfreeze(model.layer4)
  set_training(false, model.layer4)     # its batch norms keep the statistics that they were trained with
  groups = [optim.Group(model.layer4, lr = last_stage_lr)]
}
opt = optim.AdamW(model, lr, groups = groups)

# Images are RGB, with channels last. These are ImageNet's means and deviations.
fn logits_of(images) { return model(permute((f32(images) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], 0, 3, 1, 2)) }

export fn evaluate(images: u8[batch, size, size, 3], labels: i64[batch]) -> (loss: f32, accuracy: f32) {
  logits = logits_of(images)
  return cross_entropy(logits, labels), mean(f32(argmax(logits, -1) == labels))
}

export fn train_step(images: u8[batch, size, size, 3], labels: i64[batch]) -> (loss: f32, accuracy: f32) {
  loss, accuracy = evaluate(images, labels)
  opt.step(grad(loss, model))
}

export fn predict(images: u8[batch, size, size, 3]) -> (label) { return argmax(logits_of(images), -1) }
