/* Reads the top level of a program: its header, its variables and where its functions are. */
#include <stdlib.h>
#include <string.h>

#include "machine/memory.h"
#include "ptx/forms.h"
#include "ptx/parser.h"

static void parse_header(sim_parser *p) {
    char *rest;
    sim_expect(p, ".version");
    const char *version = sim_take(p);
    const long major = strtol(version, &rest, 10);
    if (*rest != '.' || 10 * major + strtol(rest + 1, NULL, 10) > p->target.ptx_version) {
        p->refusal = CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
        sim_refuse(p, "this is PTX %s, and the driver reads up to %d.%d", version, p->target.ptx_version / 10,
                   p->target.ptx_version % 10);
    }
    sim_expect(p, ".target");
    const char *target = sim_take(p);
    const long architecture = strtol(target + strcspn(target, "0123456789"), &rest, 10);
    if (*rest ? architecture != p->target.architecture : architecture > p->target.architecture)
        sim_refuse(p, "code for %s does not run on sm_%d", target, p->target.architecture);
    while (sim_accept(p, ","))
        sim_take(p);
    sim_expect(p, ".address_size");
    sim_expect(p, "64");
}

static void parse_initializer(sim_parser *p, const sim_symbol *variable) {
    const bool has_braces = sim_accept(p, "{");
    uint32_t filled = 0;
    do {
        const uint64_t bits = sim_take_number(p, variable->type.bytes);
        if (filled + variable->type.bytes > variable->size)
            sim_refuse(p, "`%s` has too many values", variable->name);
        memcpy(sim_data_at(variable->address + filled), &bits, variable->type.bytes);
        filled += variable->type.bytes;
    } while (has_braces && sim_accept(p, ","));
    if (has_braces)
        sim_expect(p, "}");
}

static void parse_variable(sim_parser *p) {
    sim_symbol variable = sim_parse_declaration(p);
    if (variable.space == SIM_GLOBAL) {
        variable.address = sim_memory_allocate(p->target.device, variable.size);
        if (!variable.address)
            sim_refuse(p, "there is no memory for `%s`", variable.name);
        SIM_APPEND(p->program->variables) = variable.address;
        memset(sim_shadow_at(variable.address), SIM_WRITTEN, variable.size);
        if (sim_accept(p, "="))
            parse_initializer(p, &variable);
    }
    sim_expect(p, ";");
    SIM_APPEND(p->symbols) = variable;
}

static const sim_token *skip_parameters(sim_parser *p) {
    const sim_token *start = sim_next_is(p, "(") ? p->at : NULL;
    if (start)
        sim_skip_group(p, "(", ")");
    return start;
}

static void note_function(sim_parser *p) {
    sim_function function = {.is_kernel = strcmp(sim_take(p), ".entry") == 0};
    function.results = skip_parameters(p);
    function.name = sim_take(p);
    function.parameters = skip_parameters(p);
    if (function.is_kernel && !function.parameters)
        sim_refuse(p, "the kernel %s has no list of parameters", function.name);
    while (!sim_next_is(p, "{") && !sim_next_is(p, ";"))
        sim_take(p);
    if (sim_accept(p, ";"))
        return;
    function.body = p->at;
    sim_skip_group(p, "{", "}");
    SIM_APPEND(p->functions) = function;
}

static void parse_top_level(sim_parser *p) {
    parse_header(p);
    while (!sim_next_is(p, "")) {
        if (sim_matches(".{visible,extern,weak}", p->at->text)) {
            sim_take(p);
        } else if (sim_matches(".{global,const,shared}", p->at->text)) {
            parse_variable(p);
        } else if (sim_matches(".{entry,func}", p->at->text)) {
            note_function(p);
        } else if (sim_accept(p, ".section")) {
            sim_take(p);
            sim_skip_group(p, "{", "}");
        } else {
            sim_refuse(p, "the simulator does not know the directive `%s`", sim_take(p));
        }
    }
    p->program_symbol_count = p->symbols.count;
}

static CUresult parse(sim_parser *p) {
    if (setjmp(p->refused))
        return p->refusal;
    parse_top_level(p);
    sim_program *program = p->program;
    program->kernels.items = sim_allocate(p->functions.count * sizeof(sim_kernel));
    for (size_t i = 0; i < p->functions.count; i++) {
        if (p->functions.items[i].is_kernel) {
            p->kernel = &program->kernels.items[program->kernels.count++];
            sim_parse_kernel(p, &p->functions.items[i]);
        }
    }
    return CUDA_SUCCESS;
}

CUresult sim_parse_program(const char *ptx, sim_target target, sim_program *program) {
    *program = (sim_program){0};
    sim_parser p = {.target = target, .program = program, .refusal = CUDA_ERROR_INVALID_PTX};
    sim_tokenize(&p, ptx);
    const CUresult result = parse(&p);
    void *arrays[] = {p.tokens.items,  p.functions.items, p.symbols.items, p.values.items,
                      p.presets.items, p.labels.items,    p.branches.items};
    for (size_t i = 0; i < SIM_COUNT(arrays); i++)
        free(arrays[i]);
    if (result)
        sim_free_program(program);
    return result;
}

void sim_free_program(sim_program *program) {
    for (size_t i = 0; i < program->kernels.count; i++) {
        const sim_kernel *kernel = &program->kernels.items[i];
        free(kernel->code.items);
        free(kernel->launch_presets.items);
        free(kernel->warp_presets.items);
        free(kernel->parameters.items);
        free(kernel->shared_variables.items);
    }
    for (size_t i = 0; i < program->variables.count; i++)
        sim_memory_free(program->variables.items[i]);
    free(program->kernels.items);
    free(program->variables.items);
    free(program->names);
    *program = (sim_program){0};
}
