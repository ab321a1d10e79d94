// The cooperative matrices of attention and its gradients: BAND rows and SIDE columns, of f16 or
// with HOLDS_BF16 of bf16.
#define Left coopmat<float16_t, gl_ScopeSubgroup, BAND, SIDE, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, BAND, SIDE, gl_MatrixUseAccumulator>
// Until it is multiplied, a bf16 matrix is kept as an f16 one with the same bits.
#if HOLDS_BF16
spirv_instruction(id = 124) coopmat<bfloat16_t, gl_ScopeSubgroup, BAND, SIDE, gl_MatrixUseA> as_left(Left bits);
spirv_instruction(id = 124) coopmat<bfloat16_t, gl_ScopeSubgroup, SIDE, SIDE, gl_MatrixUseB> as_right(Right bits);
#define MULTIPLY_ADD(a, b, c) coopMatMulAdd(as_left(a), as_right(b), c)
#else
#define MULTIPLY_ADD coopMatMulAdd
#endif
