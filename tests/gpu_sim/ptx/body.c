/* Decodes a kernel: its statements, labels and scopes. A call decodes its function in place. */
#include <string.h>

#include "ptx/forms.h"
#include "ptx/parser.h"

enum { MAX_CALL_DEPTH = 32, MAX_ARGUMENTS = 64 };

static const char return_label[] = "(return)";

static void parse_body(sim_parser *p);

static void add_label(sim_parser *p, const char *name) {
    SIM_APPEND(p->labels) = (sim_label){name, p->kernel->code.count};
}

static void add_branch(sim_parser *p, sim_instruction in, const char *label) {
    in.flow = SIM_BRANCH;
    SIM_APPEND(p->branches) = (sim_label){label, p->kernel->code.count};
    SIM_APPEND(p->kernel->code) = in;
}

typedef struct {
    sim_symbol items[MAX_ARGUMENTS];
    int count;
} argument_list;

static void parse_arguments(sim_parser *p, argument_list *arguments) {
    sim_expect(p, "(");
    for (; !sim_accept(p, ")"); sim_accept(p, ",")) {
        if (arguments->count == MAX_ARGUMENTS)
            sim_refuse(p, "a call has over %d arguments", MAX_ARGUMENTS);
        arguments->items[arguments->count++] = *sim_find_variable(p, sim_take(p));
    }
}

/* Makes each parameter in the list at `formals` another name for the caller's variable. */
static void bind_arguments(sim_parser *p, const sim_token *formals, const argument_list *arguments, int *used) {
    if (!formals)
        return;
    for (p->at = formals + 1; !sim_accept(p, ")"); sim_accept(p, ",")) {
        if (*used == arguments->count)
            sim_refuse(p, "a call has too few arguments");
        sim_symbol alias = arguments->items[(*used)++];
        alias.name = sim_parse_declaration(p).name;
        SIM_APPEND(p->symbols) = alias;
    }
}

static const sim_function *find_function(sim_parser *p, const char *name) {
    for (size_t i = 0; i < p->functions.count; i++)
        if (strcmp(p->functions.items[i].name, name) == 0)
            return &p->functions.items[i];
    sim_refuse(p, "it calls `%s`, which the program does not define", name);
}

static void inline_call(sim_parser *p) {
    argument_list arguments = {.count = 0};
    if (sim_next_is(p, "(")) {
        parse_arguments(p, &arguments);
        sim_expect(p, ",");
    }
    const sim_function *callee = find_function(p, sim_take(p));
    if (sim_accept(p, ","))
        parse_arguments(p, &arguments);
    sim_expect(p, ";");
    if (++p->call_depth > MAX_CALL_DEPTH)
        sim_refuse(p, "the simulator does not run recursive functions, such as `%s`", callee->name);

    const sim_token *next = p->at;
    const size_t first_visible = p->first_visible;
    p->first_visible = p->symbols.count;
    int used = 0;
    bind_arguments(p, callee->results, &arguments, &used);
    bind_arguments(p, callee->parameters, &arguments, &used);
    p->at = callee->body;
    parse_body(p);
    p->symbols.count = p->first_visible;
    p->first_visible = first_visible;
    p->at = next;
    p->call_depth--;
}

static void parse_instruction(sim_parser *p) {
    sim_instruction in = {.line = p->at->line};
    if (sim_accept(p, "@")) {
        in.guard_is_negated = sim_accept(p, "!");
        in.guard = sim_find_register(p, sim_take(p));
        if (!p->values.items[in.guard].is_predicate)
            sim_refuse(p, "the guard is no predicate");
    }
    in.mnemonic = sim_take(p);
    if (sim_matches("bra{.uni,}", in.mnemonic)) {
        add_branch(p, in, sim_take(p));
        sim_expect(p, ";");
    } else if (sim_matches("ret{.uni,}", in.mnemonic)) {
        add_branch(p, in, return_label);
        sim_expect(p, ";");
    } else if (sim_matches("call{.uni,}", in.mnemonic) && !in.guard) {
        inline_call(p);
    } else {
        sim_decode(p, &in);
        SIM_APPEND(p->kernel->code) = in;
    }
}

/* Gives the branches of a scope the labels that it defines. The others are left to the scope around it. */
static void resolve_branches(sim_parser *p, size_t first_label, size_t first_branch) {
    size_t left = first_branch;
    for (size_t i = first_branch; i < p->branches.count; i++) {
        const sim_label branch = p->branches.items[i];
        size_t j = first_label;
        while (j < p->labels.count && strcmp(p->labels.items[j].name, branch.name) != 0)
            j++;
        if (j < p->labels.count)
            p->kernel->code.items[branch.position].target = p->labels.items[j].position;
        else
            p->branches.items[left++] = branch;
    }
    p->branches.count = left;
    p->labels.count = first_label;
}

static void parse_scope(sim_parser *p, bool is_body) {
    const size_t symbols = p->symbols.count, labels = p->labels.count, branches = p->branches.count;
    sim_expect(p, "{");
    while (!sim_accept(p, "}")) {
        if (sim_next_is(p, "{")) {
            parse_scope(p, false);
        } else if (sim_matches(".{reg,local,shared,param}", p->at->text)) {
            sim_declare_in_function(p);
        } else if (sim_accept(p, ".pragma")) {
            sim_take(p);
            sim_expect(p, ";");
        } else if (!sim_next_is(p, "") && strcmp(p->at[1].text, ":") == 0) {
            add_label(p, sim_take(p));
            sim_take(p);
        } else if (!sim_accept(p, ";")) {
            parse_instruction(p);
        }
    }
    if (is_body)
        add_label(p, return_label);
    resolve_branches(p, labels, branches);
    if (is_body && p->branches.count > branches)
        sim_refuse(p, "the label `%s` is not defined", p->branches.items[branches].name);
    p->symbols.count = symbols;
}

static void parse_body(sim_parser *p) { parse_scope(p, true); }

static void parse_kernel_parameters(sim_parser *p) {
    sim_expect(p, "(");
    for (; !sim_accept(p, ")"); sim_accept(p, ",")) {
        sim_symbol parameter = sim_parse_declaration(p);
        parameter.address = sim_reserve(&p->kernel->parameter_bytes, &parameter);
        SIM_APPEND(p->kernel->parameters) = (sim_extent){parameter.address, parameter.size};
        SIM_APPEND(p->symbols) = parameter;
    }
}

static void parse_launch_bounds(sim_parser *p) {
    while (!sim_next_is(p, "{")) {
        const char *directive = sim_take(p);
        if (!sim_matches(".{maxntid,reqntid,minnctapersm,maxnreg}", directive))
            sim_refuse(p, "the simulator does not know the directive `%s`", directive);
        uint32_t sizes[3] = {1, 1, 1};
        for (int i = 0; i < 3 && (i == 0 || sim_accept(p, ",")); i++)
            sizes[i] = sim_take_number(p, 4);
        if (strcmp(directive, ".maxntid") == 0)
            p->kernel->max_threads = sizes[0] * sizes[1] * sizes[2];
        if (strcmp(directive, ".reqntid") == 0)
            memcpy(p->kernel->required_block, sizes, sizeof sizes);
    }
}

void sim_parse_kernel(sim_parser *p, const sim_function *entry) {
    sim_kernel *kernel = p->kernel;
    *kernel = (sim_kernel){.name = entry->name, .narrowest_shared_access = 4, .narrowest_global_access = 4};
    p->values.count = p->presets.count = p->shared_end = 0;
    p->symbols.count = p->first_visible = p->program_symbol_count;
    sim_new_value(p, (sim_value){0});
    p->carry = sim_new_value(p, (sim_value){0});
    p->dynamic_shared = sim_new_value(p, (sim_value){.is_preset = true});
    sim_new_value(p, (sim_value){.is_preset = true, .is_wide = true});

    p->at = entry->parameters;
    parse_kernel_parameters(p);
    parse_launch_bounds(p);
    parse_body(p);
    SIM_APPEND(kernel->code) = (sim_instruction){.flow = SIM_EXIT, .mnemonic = "ret", .line = p->at[-1].line};

    kernel->local_bytes = sim_round_up(kernel->local_bytes, 16);
    kernel->dynamic_shared_start = sim_round_up(p->shared_end + SIM_SHARED_GAP, 1024);
    for (int is_wide = 0; is_wide < 2; is_wide++)
        p->values.items[p->dynamic_shared + is_wide].constant = kernel->dynamic_shared_start;
    sim_allocate_registers(p);
}
