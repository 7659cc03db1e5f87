/* CUDA graphs, made by capturing a stream. While a thread captures, it may only put kernels and the libraries' calls on
 * that stream. Hardware allows more, but none of that would be in the graph, or else it ends the capture too. */
#include <stdlib.h>
#include <string.h>

#include "driver/queue.h"

/* A graph and an executable one differ only in the calls that take them. */
typedef struct sim_graph {
    SIM_ARRAY(sim_work) nodes;
    int device;
    bool is_executable, is_invalid;
    struct sim_graph *next;
} sim_graph;

static sim_graph *graphs;
static _Thread_local sim_graph *captured;
static _Thread_local sim_stream *captured_stream;

static sim_graph *new_graph(bool is_executable) {
    const sim_graph graph = {.device = sim_current_device(), .is_executable = is_executable, .next = graphs};
    return graphs = sim_duplicate(&graph, sizeof graph);
}

static CUresult find_graph(const sim_graph *graph, bool is_executable, sim_graph ***link) {
    for (*link = &graphs; **link; *link = &(**link)->next)
        if (**link == graph && graph->is_executable == is_executable)
            return CUDA_SUCCESS;
    return sim_report(CUDA_ERROR_INVALID_HANDLE, "%p is no %sgraph, or was destroyed", (const void *)graph,
                      is_executable ? "executable " : "");
}

static CUresult destroy_graph(sim_graph *graph, bool is_executable) {
    sim_graph **link;
    SIM_TRY(find_graph(graph, is_executable, &link));
    *link = graph->next;
    for (sim_work *work = graph->nodes.items; work != graph->nodes.items + graph->nodes.count; work++) {
        free(work->kind == SIM_KERNEL ? work->launch.parameters : work->call.details);
        free(work->kind == SIM_CALL ? work->call.ranges : NULL);
    }
    free(graph->nodes.items);
    free(graph);
    return CUDA_SUCCESS;
}

static sim_work copy_of(sim_work work) {
    if (work.kind == SIM_KERNEL) {
        work.launch.parameters = sim_duplicate(work.launch.parameters, work.launch.parameter_bytes);
    } else {
        work.call.details = sim_duplicate(work.call.details, work.call.detail_bytes);
        work.call.ranges = sim_duplicate(work.call.ranges, work.call.count * sizeof *work.call.ranges);
    }
    return work;
}

/* Capturing */

static CUresult spoil_capture(const char *what) {
    captured->is_invalid = true;
    return sim_report(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "%s while the thread captures a graph", what);
}

CUresult sim_check_capture(const char *call) {
    static const char *const allowed[] = {"cuLaunchKernel", "gpu_sim_queue_call", "cuCtxGetDevice",
                                          "cuStreamEndCapture"};
    for (size_t i = 0; captured && i < SIM_COUNT(allowed); i++)
        if (strcmp(call, allowed[i]) == 0)
            return CUDA_SUCCESS;
    return captured ? spoil_capture(call) : CUDA_SUCCESS;
}

CUresult sim_enqueue_or_capture(sim_stream *stream, sim_work work) {
    if (captured) {
        SIM_APPEND(captured->nodes) = work;
        return stream == captured_stream ? CUDA_SUCCESS : spoil_capture("work on another stream");
    }
    gpu_sim_counts.launches++;
    sim_enqueue(stream, work);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, unsigned mode) {
    SIM_ENTER();
    SIM_TRY(sim_find_stream(&stream));
    if (!stream->exists)
        return sim_report(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
    if (mode != CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        return sim_report(CUDA_ERROR_INVALID_VALUE, "the simulator captures only in the thread-local mode");
    captured = new_graph(false);
    captured_stream = stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    SIM_ENTER();
    SIM_TRY(sim_find_stream(&stream));
    if (!captured || stream != captured_stream)
        return sim_report(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "this thread is not capturing the stream");
    sim_graph *ended = captured;
    captured = NULL;
    *graph = ended->is_invalid ? NULL : ended;
    if (*graph)
        return CUDA_SUCCESS;
    SIM_TRY(destroy_graph(ended, false));
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphDestroy(CUgraph graph) {
    SIM_LOCK();
    return destroy_graph(graph, false);
}

/* Replaying */

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    SIM_ENTER();
    sim_graph **link;
    SIM_TRY(find_graph(graph, false, &link));
    if (flags)
        return sim_report(CUDA_ERROR_INVALID_VALUE, "the simulator knows no flag of an executable graph");
    *executable = new_graph(true);
    for (size_t i = 0; i < graph->nodes.count; i++)
        SIM_APPEND((*executable)->nodes) = copy_of(graph->nodes.items[i]);
    gpu_sim_counts.graphs++;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    SIM_ENTER();
    sim_graph **link;
    SIM_TRY(sim_find_stream(&stream));
    SIM_TRY(find_graph(executable, true, &link));
    if (executable->device != stream->device)
        return sim_report(CUDA_ERROR_INVALID_VALUE, "the graph is of device %d, and the stream of device %d",
                          executable->device, stream->device);
    const sim_work *const nodes = executable->nodes.items;
    for (size_t i = 0; i < executable->nodes.count; i++)
        if (nodes[i].kind == SIM_KERNEL && !sim_is_loaded(nodes[i].launch.kernel))
            return sim_report(CUDA_ERROR_INVALID_HANDLE, "the graph has a kernel whose module was unloaded");
    for (size_t i = 0; i < executable->nodes.count; i++)
        SIM_TRY(sim_enqueue_or_capture(stream, copy_of(nodes[i])));
    gpu_sim_counts.replays++;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    SIM_LOCK();
    SIM_TRY(destroy_graph(executable, true));
    gpu_sim_counts.destroyed_graphs++;
    return CUDA_SUCCESS;
}
