// How rounded tokens lie in the workspace: as gemm_int8.comp stages them, TILE_ROWS tokens by STAGE
// groups at a time. CODES has each token's groups in turn. FACTORS has for each group a line of the
// tokens' units, and then one for each part's sums of codes.
#include "activations.glsl"

const int TOKEN_FACTORS = 1 + (AFFINE ? PARTS : 0);
const int STAGE_CODES = TILE_ROWS * STAGE * 32;
const int STAGE_FACTORS = STAGE * TOKEN_FACTORS * TILE_ROWS;

Index stage_index(int tile, int stage) { return Index(tile) * args.stages + stage; }
