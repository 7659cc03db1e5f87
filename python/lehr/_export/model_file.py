"""The text of model.c."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import nn

from lehr._export import c_text
from lehr._export.capture import Forward
from lehr._export.functions import Functions
from lehr._export.listing import enumerator
from lehr._tensors import dtype_code

_HEAD = """\
/* {kind}, as lehr.export has written it. A run starts from the weights in {weights}, beside this file:
 *
 *   lehr train RECIPE.yaml model=FOLDER/model.c
 */
#include <math.h>

#include <lehr/lehr.h>
"""

_CONSTANTS = """\
/* The tensors that the state_dict lacks. Each module has the whole list as its config. */
{arrays}
static lehr_value constant(lehr_graph *g, const lehr_module *self, int number) {{
    return lehr_input(g, ((lehr_tensor *const *)lehr_module_config(self))[number]);
}}
"""

_MAKE_MODEL = """\
static const struct {{
    const char *parent, *name, *kind;
}} modules[] = {{
{modules}
    {{NULL}},
}};

static const struct {{
    const char *module, *name;
    enum {{ TRAINED, FROZEN, BUFFER }} role;
    lehr_dtype dtype;
    int rank;
    int64_t shape[LEHR_MAX_RANK];
    const char *tied_to;
}} tensors[] = {{
{tensors}
    {{NULL}},
}};

static lehr_module *module_at(lehr_module *model, const char *path) {{
    return *path ? lehr_get_module(model, path) : model;
}}

lehr_module *lehr_make_model(lehr_context *context, lehr_model_recipe *recipe) {{
{settings}
    lehr_module *model = lehr_module_create(context, {kind}, forward);
{share_with_model}    for (int i = 0; modules[i].name; i++) {{
        lehr_module *module = lehr_module_create(context, modules[i].kind, NULL);
{share_with_module}        lehr_add_module(module_at(model, modules[i].parent), modules[i].name, module);
    }}
    for (int i = 0; tensors[i].name; i++) {{
        const lehr_ints shape = {{tensors[i].rank, tensors[i].shape}};
        lehr_tensor *tensor = tensors[i].tied_to ? lehr_get_tensor(model, tensors[i].tied_to)
                                                 : lehr_tensor_create(context, tensors[i].dtype, shape);
        lehr_module *module = module_at(model, tensors[i].module);
        (tensors[i].role == BUFFER ? lehr_add_buffer : lehr_add_parameter)(module, tensors[i].name, tensor);
        if (tensors[i].role == FROZEN)
            lehr_set_frozen(tensor, true);
    }}
    return model;
}}
"""

_C_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.int64: "int64_t",
    torch.int32: "int32_t",
    torch.uint8: "uint8_t",
    torch.bool: "bool",
}


def _dtype(dtype: torch.dtype) -> str:
    return enumerator("lehr_dtype", dtype_code(dtype))


def _array(number: int, x: torch.Tensor) -> str:
    elements = x.flatten().tolist()
    if x.dtype == torch.float32:
        elements = [float(f"{element:.9g}") for element in elements]  # which is enough to tell any two apart
    numbers = ", ".join(c_text.number(element + 0 if x.dtype == torch.bool else element) for element in elements)
    return c_text.wrapped(f"static {_C_TYPES[x.dtype]} constant_{number}[] = {{{numbers}}};", 0, 4) + "\n"


def _kind(module: nn.Module | None) -> str:
    """With a prefix, so that no algorithm takes it for a layer of lehr's own, which it could replace."""
    return c_text.string(f"torch.{type(module).__name__ if module is not None else 'Module'}")


def _module_rows(model: nn.Module, state: Mapping[str, torch.Tensor]) -> Iterator[str]:
    modules = dict(model.named_modules(remove_duplicate=False))
    paths = (name.split(".")[:-1] for name in state)
    for path in dict.fromkeys(".".join(parts[: i + 1]) for parts in paths for i in range(len(parts))):
        parent, _, name = path.rpartition(".")
        yield f"{{{c_text.string(parent)}, {c_text.string(name)}, {_kind(modules.get(path))}}},"


def _tensor_rows(state: Mapping[str, torch.Tensor]) -> Iterator[str]:
    first_names: dict[int, str] = {}
    for path, x in state.items():
        module, _, name = path.rpartition(".")
        role = "BUFFER" if not isinstance(x, nn.Parameter) else "TRAINED" if x.requires_grad else "FROZEN"
        fields = [c_text.string(module), c_text.string(name), role, _dtype(x.dtype), str(x.dim())]
        fields.append(f"{{{', '.join(map(str, x.shape or [0]))}}}")
        first = first_names.setdefault(id(x), path)
        yield f"{{{', '.join(fields if first == path else [*fields, c_text.string(first)])}}},"


def _settings(forward: Forward, dtype: torch.dtype, weights: str, constants: Sequence[torch.Tensor]) -> Iterator[str]:
    """What a recipe can tell from the sizes: a classifier gives [N, classes], and a language model [N, T, tokens]."""
    x, y = forward.input_sizes, forward.result_sizes
    takes_tokens = not dtype.is_floating_point and len(x) == 2
    is_per_token = takes_tokens and len(y) == 3 and list(y[:2]) == list(x)
    yield f"recipe->weights = {c_text.string(weights)};"
    if (is_per_token or len(y) == 2) and y[-1].is_Integer and y[-1] > 1:
        yield f"recipe->classes = {y[-1]};"
    if is_per_token:
        yield "recipe->per_token = true;"
    if takes_tokens and x[1] in forward.longest:
        yield f"recipe->positions = {forward.longest[x[1]]};"
    if constants:
        yield "lehr_tensor *const constants[] = {"
        for i, constant in enumerate(constants):
            shape = f"LEHR_INTS({', '.join(map(str, constant.shape))})" if constant.dim() else "LEHR_SCALAR"
            yield f"{c_text.KEPT_SPACE * 4}lehr_tensor_wrap(context, {_dtype(constant.dtype)}, {shape}, constant_{i}),"
        yield "};"


def _forward(names: Sequence[str], modes: Sequence[Forward], dtype: torch.dtype) -> str:
    """A size is fixed if it is in either mode."""
    sizes = [
        next((size for size in of_axis if size.is_Integer), None) for of_axis in zip(*(f.input_sizes for f in modes))
    ]
    faults = [f"shape.rank != {len(sizes)}"]
    faults += [f"lehr_size_now(g, shape.size[{axis}]) != {size}" for axis, size in enumerate(sizes) if size is not None]
    wanted = ", ".join("any" if size is None else str(size) for size in sizes)
    message = c_text.string(
        f"it was exported for inputs of the shape [{wanted}]; prepare the data so, or export it again"
    )
    chosen = names[0] if names[0] == names[1] else f"(lehr_is_training(self) ? {names[0]} : {names[1]})"
    lines = [
        c_text.wrapped("const lehr_shape shape = lehr_shape_of(g, x);"),
        c_text.wrapped(f"if ({' || '.join(faults)})"),
        c_text.wrapped(f'return lehr_refuse(g, LEHR_ERROR_SHAPE, "model", {message});', 8, 12),
        c_text.wrapped(f"return {chosen}(g, self, lehr_cast(g, x, {_dtype(dtype)}));"),
    ]
    return "static lehr_value forward(lehr_graph *g, lehr_module *self, lehr_value x) {\n" + "\n".join(lines) + "\n}\n"


def model_text(
    model: nn.Module, modes: Sequence[Forward], dtype: torch.dtype, constants: Sequence[torch.Tensor], weights: str
) -> str:
    """`modes` has the forward function in training and in evaluation, and `dtype` is the input's."""
    functions, state, names = Functions(), model.state_dict(keep_vars=True), []
    for name, forward in zip(("forward_in_training", "forward_in_evaluation"), modes):
        statements = functions.outline(forward.statements, [forward.result])
        names.append(functions.define(name, statements, [forward.input], forward.result, ()))
    share = "lehr_module_set_config({}, constants, sizeof constants);\n"
    parts = [
        _HEAD.format(kind=c_text.identifier(type(model).__name__), weights=weights),
        *([_CONSTANTS.format(arrays="".join(map(_array, range(len(constants)), constants)))] if constants else []),
        functions.text,
        _forward(names, modes, dtype),
        _MAKE_MODEL.format(
            modules="\n".join(map(c_text.wrapped, _module_rows(model, state))),
            tensors="\n".join(map(c_text.wrapped, _tensor_rows(state))),
            settings="\n".join(map(c_text.wrapped, _settings(modes[0], dtype, weights, constants))),
            kind=c_text.wrapped(_kind(model), 0, 0),
            share_with_model=f"    {share.format('model')}" if constants else "",
            share_with_module=f"        {share.format('module')}" if constants else "",
        ),
    ]
    return "\n".join(parts)
