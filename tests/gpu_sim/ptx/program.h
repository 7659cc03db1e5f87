/* PTX in decoded form. Calls are inlined, and each operand is a place in a warp's register file. */
#ifndef GPU_SIM_PROGRAM_H
#define GPU_SIM_PROGRAM_H

#include "base.h"

enum {
    SIM_LANES = 32,
    SIM_MAX_OPERANDS = 14, /* those of mma */
    SIM_MAX_RESULTS = 4,
    /* A register holds a value for each lane: 64 bits if it is wide, and otherwise 32. A predicate is 0 or all ones.
     * The upper bits of a 16-bit value are undefined. */
    SIM_NARROW_BYTES = SIM_LANES * 4,
    SIM_WIDE_BYTES = SIM_LANES * 8,
    /* The file starts with registers that no operand has. The first takes what is written to `_`. */
    SIM_SCRATCH_BYTES = 4 * SIM_WIDE_BYTES,
    SIM_SHARED_GAP = 256, /* unusable bytes before each variable in shared memory, where an overrun lands */
};

typedef enum { SIM_GENERIC, SIM_GLOBAL, SIM_SHARED, SIM_LOCAL, SIM_PARAMETER } sim_space;

/* A generic address outside global memory has its space in the top byte. */
#define SIM_WINDOW(space) ((space) == SIM_GLOBAL ? 0 : (uint64_t)(space) << 56)

typedef enum { SIM_NEAREST, SIM_TO_ZERO, SIM_DOWN, SIM_UP } sim_rounding;

typedef struct {
    uint8_t bytes;
    bool is_signed, is_float;
} sim_type;

/* A comparison is the set of outcomes for which it holds. */
enum { SIM_LESS = 1, SIM_EQUAL = 2, SIM_GREATER = 4, SIM_UNORDERED = 8 };

/* What the parts of a mnemonic say. */
typedef struct {
    sim_type type, source_type; /* equal unless it names two */
    sim_space space;
    sim_rounding rounding;
    uint8_t vector; /* from .v4 or .x4, and otherwise 1 */
    uint8_t comparison;
    bool flushes, saturates, is_noncoherent;
} sim_modifiers;

typedef enum {
    SIM_PLAIN,
    SIM_COLLECTIVE, /* waits for the lanes that its last operand names */
    SIM_WHOLE_WARP, /* waits for all lanes */
    SIM_BARRIER,
    SIM_BRANCH,
    SIM_EXIT,
} sim_flow;

typedef struct sim_warp sim_warp;
typedef struct sim_instruction sim_instruction;

/* A handler may write all lanes of its results. Its caller restores those that are not active. */
typedef void sim_handler(sim_warp *w, const sim_instruction *in);

struct sim_instruction {
    sim_handler *run;
    bool is_straight; /* a warp that has not diverged can just call `run` and go on */
    uint8_t result_count, operand_count;
    bool guard_is_negated;
    uint32_t operand[SIM_MAX_OPERANDS]; /* results first; byte offsets into the register file */
    uint32_t guard;                     /* likewise, or 0 */
    uint16_t wide;                      /* a bit for each operand */
    sim_flow flow;
    int variant;       /* from the form */
    uint32_t target;   /* of a branch */
    int64_t offset[2]; /* added to the first and the second address */
    sim_modifiers is;
    sim_handler *inner; /* what `run` wraps, to round, flush or saturate */
    int line;
    const char *mnemonic;
};

/* Where the value of a register comes from that no instruction writes. */
typedef enum {
    SIM_CONSTANT,
    SIM_BLOCK_SIZE,
    SIM_GRID_SIZE,
    SIM_LANE_INDEX,
    SIM_LANES_BELOW,
    SIM_BLOCK_INDEX, /* from here on, it differs between warps */
    SIM_THREAD_INDEX,
    SIM_WARP_INDEX,
} sim_source;

typedef struct {
    sim_source source;
    uint64_t value; /* the constant, or the axis */
    bool is_wide;
    uint32_t place;
} sim_preset;

typedef struct {
    uint32_t start, size;
} sim_extent;

typedef struct {
    const char *name;
    SIM_ARRAY(sim_instruction) code;
    SIM_ARRAY(sim_preset) launch_presets, warp_presets;
    SIM_ARRAY(sim_extent) parameters, shared_variables;
    uint32_t register_bytes, parameter_bytes, local_bytes;
    uint32_t static_shared_bytes; /* as hardware would count them, with no gaps */
    uint32_t dynamic_shared_start;
    uint32_t narrowest_shared_access, narrowest_global_access; /* in bytes, and at most 4 */
    uint32_t max_threads;                                      /* from __launch_bounds__, or 0 */
    uint32_t required_block[3];                                /* or zeros */
    bool has_barrier, has_global_atomics;
} sim_kernel;

typedef struct {
    char *names; /* the text of all tokens */
    SIM_ARRAY(sim_kernel) kernels;
    SIM_ARRAY(uint64_t) variables; /* the allocations of its global variables */
} sim_program;

typedef struct {
    int device;
    int architecture; /* 90 for sm_90 */
    int ptx_version;  /* the newest that the driver reads: 87 for 8.7 */
} sim_target;

/* On failure it reports one line, and leaves nothing to free. */
CUresult sim_parse_program(const char *ptx, sim_target target, sim_program *program);
void sim_free_program(sim_program *program);

#endif
