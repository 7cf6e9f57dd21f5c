# The functions that are written in C++, declared here for the reference. Nothing runs this file. A test compares each
# signature with the compiler's.

# ------------------------------------------------------------------------------------- Compile time

## A list of the integers from `start` up to, but without, `stop`. With one argument they start at 0.
fn range(start, stop = none, step = 1) {}
## A list that holds the first items of all the lists, then their second items, and so on. The lists must be equally long.
fn zip(*lists) {}
## The number of items in a list, or the size of a tensor's first axis.
fn len(x) {}
## A number, truncated to an integer.
fn int(x) {}
## A field of a module, or a key of a JSON object from the config. It gives `default` if that is absent or `none`.
fn get(object, key, default = none) {}
## Whether `x` is a tensor.
fn is_tensor(x) {}
## Whether `x` is a list.
fn is_list(x) {}
## Whether `x` is a float type, or a number or tensor of one.
fn is_floating_point(x) {}
## Prints the values with spaces between them. It does so in each run if one of them is a tensor, or if a run decides whether
## the call is reached. Otherwise it prints once, when compiling. See [printing](language.md#printing-and-assertions).
fn print(*values) {}

# ----------------------------------------------------------------------------- Parameters and state

## A weight that training changes, with this first value. `name` sets its name within its module. In a list, it is named after
## the parameter `key`, and not by its index.
fn param(value, key = none, name = "") {}
## A weight that is not among `parameters(model)`, such as a running mean.
fn buffer(value, key = none, name = "") {}
## A tensor that lasts from run to run and is no weight, such as a counter or a cache.
fn state(value, key = none, name = "") {}
## Gives a parameter or state a new value of the same type and shape.
fn assign(variable, value) {}
## A list of the parameters of a module, or of a list of modules and parameters.
fn parameters(model) {}
## Whether dropout and batch norm are in training mode. Unless `set_training` says otherwise, that is so under an exported function
## whose name starts with `train`.
fn is_training() {}
## Sets the mode of these modules and of those inside them, or with no module, that of the rest of the exported function. A module's
## mode of `none` follows its caller's again.
fn set_training(mode, *modules) {}
## Takes the parameters of these modules, or these parameters, out of [training](fine-tuning.md).
fn freeze(*models) {}
## Undoes `freeze`.
fn unfreeze(*models) {}

# ---------------------------------------------------------------------------------------- Gradients

## The gradient of the scalar `y`. `x` is a tensor, or a list of tensors or a module, which give a list.
fn grad(y, x) {}
## `x`, with no gradient.
fn detach(x) {}
## `forward(arguments...)`, but with the list that `backward(g, y, arguments...)` gives as its gradients. Only the arguments get any.
fn custom_gradient(forward, backward, *arguments) {}
## `function(arguments...)`. The backward pass computes the function again, and so keeps none of its intermediate tensors.
fn checkpoint(function, *arguments) {}

# ------------------------------------------------------------------------------------------ Calling

## Calls `function(carry, x)` for each item along the first axis of `xs`. The function returns the new carry and an output, and
## `scan` returns the last carry and the stacked outputs. Each may be a list. Up to 128 items of a fixed count are unrolled,
## unless `unroll` says otherwise.
fn scan(function, carry, xs, reverse = false, unroll = none) {}
## Calls the function with the operands of its products, convolutions and attention cast to `dtype`. Parameters, their gradients
## and all else keep their own types.
fn autocast(dtype, function, *arguments) {}
## Runs [the host's kernel](host-api.md#your-own-kernels) of that name if it has one, and otherwise `definition(arguments...)`.
fn external(name, definition, *arguments) {}

# -------------------------------------------------------------------------------------- New tensors

## A tensor from a number, nested lists or another tensor. By default integers become i64 and floats f32. Calling a type, as in
## `f16(x)`, does the same.
fn tensor(x, dtype = none) {}

# ------------------------------------------------------------------------------------------- Shapes

## The same elements in another shape. One size may be -1.
fn reshape(x, *shape) {}
## Axis `i` of the result is the axis `axes[i]` of `x`.
fn permute(x, *axes) {}
## Exchanges two axes.
fn swapaxes(x, axis1, axis2) {}
## Repeats `x` along new leading axes and along axes of size 1.
fn broadcast_to(x, shape) {}
## Joins a list of tensors along an axis that they have.
fn concat(tensors, axis = 0) {}

# ------------------------------------------------------------------------------- Element by element

## `x` where the condition is true, and `y` elsewhere.
fn where(condition, x, y) {}
## The absolute value.
fn abs(x) {}
## -1, 0 or 1. Unlike in PyTorch, the sign of NaN is NaN.
fn sign(x) {}
## The square root.
fn sqrt(x) {}
## `1 / sqrt(x)`.
fn rsqrt(x) {}
## The exponential function.
fn exp(x) {}
## `exp(x) - 1`, which is accurate near 0.
fn expm1(x) {}
## The natural logarithm.
fn log(x) {}
## `log(1 + x)`, which is accurate near 0.
fn log1p(x) {}
## The error function.
fn erf(x) {}
## Rounds down.
fn floor(x) {}
## Rounds up.
fn ceil(x) {}
## Rounds toward zero.
fn trunc(x) {}
## Rounds to the nearest whole number, and halves to the even one.
fn round(x) {}
## The smaller of each pair, or NaN if either is.
fn minimum(x, y) {}
## The larger of each pair, or NaN if either is.
fn maximum(x, y) {}
## `x * y + z`, rounded once.
fn fma(x, y, z) {}
## Division that keeps integers, and rounds them toward zero.
fn quotient(x, y) {}
## The remainder with the sign of `x`, as in C.
fn fmod(x, y) {}

# ------------------------------------------------------------------------------------- Trigonometry

## The sine of an angle in radians.
fn sin(x) {}
## The cosine.
fn cos(x) {}
## The tangent.
fn tan(x) {}
## The inverse sine.
fn asin(x) {}
## The inverse cosine.
fn acos(x) {}
## The inverse tangent.
fn atan(x) {}
## The angle whose tangent is `x / y`, in the quadrant that their signs give.
fn atan2(x, y) {}
## The hyperbolic sine.
fn sinh(x) {}
## The hyperbolic cosine.
fn cosh(x) {}
## The hyperbolic tangent.
fn tanh(x) {}
## The inverse hyperbolic sine.
fn asinh(x) {}
## The inverse hyperbolic cosine.
fn acosh(x) {}
## The inverse hyperbolic tangent.
fn atanh(x) {}

# --------------------------------------------------------------------------- Operators as functions

## `-x`.
fn negative(x) {}
## `x + y`.
fn add(x, y) {}
## `x - y`.
fn subtract(x, y) {}
## `x * y`.
fn multiply(x, y) {}
## `x ** y`.
fn pow(x, y) {}
## `x == y`.
fn equal(x, y) {}
## `x != y`.
fn not_equal(x, y) {}
## `x < y`.
fn less(x, y) {}
## `x <= y`.
fn less_equal(x, y) {}
## `~x`.
fn bitwise_not(x) {}
## `x & y`.
fn bitwise_and(x, y) {}
## `x | y`.
fn bitwise_or(x, y) {}
## `x ^ y`.
fn bitwise_xor(x, y) {}
## `x << y`.
fn left_shift(x, y) {}
## `x >> y`.
fn right_shift(x, y) {}

# --------------------------------------------------------------------------------------- Reductions

## The sum. In every reduction, `axis` is one axis, a list of axes, or `none` for all of them. With `keepdims` those stay, with
## size 1. Sums of integers are 64 bits wide.
fn sum(x, axis = none, keepdims = false) {}
## The product.
fn prod(x, axis = none, keepdims = false) {}
## The mean.
fn mean(x, axis = none, keepdims = false) {}
## The largest element. Equal ones share the gradient.
fn amax(x, axis = none, keepdims = false) {}
## The smallest element.
fn amin(x, axis = none, keepdims = false) {}
## The position of the first largest element, or of the first NaN, along one axis or in the flattened tensor.
fn argmax(x, axis = none, keepdims = false) {}
## The position of the first smallest element.
fn argmin(x, axis = none, keepdims = false) {}

# --------------------------------------------------------------------------- Products and diagonals

## A sum of products in Einstein's notation, as in `einsum("bij,bjk->bik", a, b)`. The equation may hold `...`.
fn einsum(equation, *operands) {}

# -------------------------------------------------------------------------------------- Activations

## `maximum(x, 0)`.
fn relu(x) {}
## `1 / (1 + exp(-x))`.
fn sigmoid(x) {}
## `exp(x)`, divided by its sum along an axis.
fn softmax(x, axis = -1) {}
## The logarithm of `softmax`, computed without overflow.
fn log_softmax(x, axis = -1) {}

# -------------------------------------------------------------------------------------------- Ranks

## The number of this process, among [those that train together](ranks.md).
fn rank() {}
## How many those are.
fn ranks() {}
## The sum of `x` over the ranks.
fn all_reduce(x) {}
