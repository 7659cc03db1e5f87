#include "kernel/invocation.h"

lehr_routine_call lehr_call_of(const lehr_invocation *invocation, const void *attributes, const lehr_sizes *sizes,
                               const int64_t *symbols, lehr_arena *arena) {
    const int count = invocation->operand_count + invocation->result_count;
    lehr_routine_array *arrays = LEHR_NEW(arena, lehr_routine_array, count);
    for (int i = 0; i < count; i++) {
        const lehr_strided *from = &invocation->arrays[i];
        arrays[i] = (lehr_routine_array){.dtype = from->type.dtype, .rank = from->type.rank};
        for (int axis = 0; axis < from->type.rank; axis++) {
            arrays[i].size[axis] = lehr_sizes_evaluate(sizes, from->type.size[axis], symbols);
            arrays[i].stride[axis] = lehr_sizes_evaluate(sizes, from->stride[axis], symbols);
        }
    }
    return (lehr_routine_call){attributes, invocation->operand_count, invocation->result_count, arrays,
                               arrays + invocation->operand_count};
}
