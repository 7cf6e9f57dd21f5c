# Trains a LoRA adapter for a Llama model. llama.tl has the model's constants.
#   tape compile llama_lora.tl --weights FOLDER -o lora.tape

import nn
import optim
import llama

const targets = ["q_proj", "v_proj"]
const r = 8
const lora_alpha = 16.0
const lora_dropout = 0.0
const lr = 1e-3
const warmup_steps = 0
const accumulation = 1              # the batches whose gradients make one step

batch, length = llama.batch, llama.length
nn.add_lora(llama.model, targets, r, lora_alpha, lora_dropout)
opt = optim.AdamW(llama.model, lr, weight_decay = 0.0, schedule = optim.warmup(warmup_steps))
if accumulation > 1 { optim.accumulate(opt, accumulation) }

export fn logits(tokens: i64[batch, length]) -> (logits) { return llama.logits(tokens) }

# Each label is the token that follows, or -100 where nothing is to be learnt.
export fn evaluate(tokens: i64[batch, length], labels: i64[batch, length]) -> (loss: f32) {
  return cross_entropy(f32(logits(tokens)), labels, axis = -1)
}

export fn train_step(tokens: i64[batch, length], labels: i64[batch, length]) -> (loss: f32) {
  loss = evaluate(tokens, labels)
  opt.step(grad(loss, llama.model))
}
