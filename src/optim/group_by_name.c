/* Parameter groups that patterns of names choose. A tied parameter answers to each of its names. */
#include <fnmatch.h>

#include "optim/optimizer.h"
#include "runtime/context.h"

typedef struct {
    lehr_optimizer *optimizer;
    const char *pattern;
    bool *marks;
    bool has_matched;
} search;

static bool match(void *user, const char *name, lehr_tensor *tensor, bool is_parameter) {
    search *s = user;
    if (!is_parameter || fnmatch(s->pattern, name, 0) != 0)
        return true;
    const lehr_trained *p = lehr_find_trained(s->optimizer, "add_group", tensor);
    if (p)
        s->has_matched = s->marks[p - s->optimizer->parameters.at] = true;
    return p != NULL;
}

bool lehr_mark_by_name(lehr_optimizer *optimizer, const char *const *patterns, int count, bool *marks) {
    for (int i = 0; i < count; i++) {
        search s = {optimizer, patterns && patterns[i] ? patterns[i] : ""};
        s.marks = marks;
        if (lehr_visit_state(optimizer->model, match, &s) && !s.has_matched)
            lehr_fail(optimizer->context, LEHR_ERROR_ARGUMENT,
                      "no parameter's name matches \"%.200s\"; they have names such as %s, and * stands for any text",
                      s.pattern, optimizer->parameters.at[0].name);
    }
    return !lehr_failed(optimizer->context);
}

typedef LEHR_LIST(lehr_tensor *) tensor_list;

/* Takes the marks off the parameters of one rule, or of all, and lists them. The rule is that of the lowest group. */
static tensor_list take_marked(lehr_arena *arena, const lehr_optimizer *optimizer, bool *marks, bool of_one_rule) {
    tensor_list taken = {0};
    for (int group = 0; group < optimizer->groups.count && taken.count == 0; group++)
        for (int i = 0; i < optimizer->parameters.count; i++) {
            const lehr_trained *p = &optimizer->parameters.at[i];
            if (marks[i] && (!of_one_rule || lehr_rule_for(optimizer, p) == optimizer->groups.at[group].rule)) {
                LEHR_PUSH(arena, taken, p->weight);
                marks[i] = false;
            }
        }
    return taken;
}

static int add_groups(lehr_optimizer *optimizer, const char *const *patterns, int count, bool for_each_rule) {
    if (!optimizer)
        return -1;
    lehr_arena scratch = {.error = &optimizer->context->error};
    const int first = optimizer->groups.count;
    bool *marks = LEHR_NEW(&scratch, bool, optimizer->parameters.count);
    if (marks && lehr_mark_by_name(optimizer, patterns, count, marks)) {
        tensor_list members = take_marked(&scratch, optimizer, marks, for_each_rule);
        do {
            lehr_add_group(optimizer, members.at, members.count);
            members = take_marked(&scratch, optimizer, marks, for_each_rule);
        } while (members.count > 0);
    }
    lehr_arena_release(&scratch);
    return lehr_failed(optimizer->context) ? -1 : first;
}

int lehr_add_group_by_name(lehr_optimizer *optimizer, const char *const *patterns, int count) {
    return add_groups(optimizer, patterns, count, false);
}

int lehr_add_groups_by_name(lehr_optimizer *optimizer, const char *const *patterns, int count) {
    return add_groups(optimizer, patterns, count, true);
}
