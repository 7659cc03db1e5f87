/* Parameter groups that patterns of names choose. A tied parameter answers to each of its names. */
#include <fnmatch.h>

#include "optim/optimizer.h"
#include "runtime/context.h"

typedef struct {
    lehr_arena *arena;
    const char *pattern;
    LEHR_LIST(lehr_tensor *) found;
} search;

static bool match(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    search *s = user;
    return !is_parameter || fnmatch(s->pattern, name, 0) != 0 || LEHR_PUSH(s->arena, s->found, tensor);
}

int lehr_add_group_by_name(lehr_optimizer *optimizer, const char *const *patterns, int count) {
    if (!optimizer)
        return -1;
    lehr_arena scratch = {.error = &optimizer->context->error};
    search s = {.arena = &scratch};
    for (int i = 0; i < count; i++) {
        const int before = s.found.count;
        s.pattern = patterns && patterns[i] ? patterns[i] : "";
        if (lehr_visit_state(optimizer->model, match, &s) && s.found.count == before)
            lehr_fail(optimizer->context, LEHR_ERROR_ARGUMENT,
                      "no parameter's name matches \"%.200s\"; they have names such as %s, and * stands for any text",
                      s.pattern, optimizer->parameters.at[0].name);
    }
    const int group = lehr_add_group(optimizer, s.found.at, s.found.count);
    lehr_arena_release(&scratch);
    return group;
}
