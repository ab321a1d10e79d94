// Cooperative matrices of ROWS x COLUMNS x DEPTH halves, and how shared memory holds a run of eight
// halves for them: as IN_A_RUN elements of `Stored`.
#define Left coopmat<MATRIX_TYPE, gl_ScopeSubgroup, ROWS, DEPTH, gl_MatrixUseA>
#define Right coopmat<MATRIX_TYPE, gl_ScopeSubgroup, DEPTH, COLUMNS, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, ROWS, COLUMNS, gl_MatrixUseAccumulator>
const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor;
const int BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

// On an H200, bf16 matrices from an array of words ran at an eighth of f16's speed.
#if BFLOAT
#define Stored bf16vec4
const int IN_A_RUN = 2;
spirv_instruction(id = 124) Stored cast_bits(uvec2 bits);
Stored part_of(uvec4 run, int i) { return cast_bits(i == 0 ? run.xy : run.zw); }
#else
#define Stored uvec4
const int IN_A_RUN = 1;
Stored part_of(uvec4 run, int i) { return run; }
#endif
