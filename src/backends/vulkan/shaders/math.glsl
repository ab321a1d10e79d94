// Every primitive of a formula, as the function `op_<name>`.
#include "arithmetic.glsl"
#include "exponentials.glsl"
#include "trigonometry.glsl"
