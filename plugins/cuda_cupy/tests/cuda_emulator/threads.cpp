// A grid of CUDA threads on the host: blocks in turn, and a block's threads as coroutines.
// Both go from last to first, so that code which leans on the natural order goes wrong.

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "emulator.h"

extern "C" { Place threadIdx, blockIdx, blockDim, gridDim; }

// Saves the registers that a call must keep, and continues on another stack. `swapcontext` would
// make a system call each time.
extern "C" void switch_stack(void** save, void* resume);
asm(".text\n.globl switch_stack\nswitch_stack:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov %rsi, %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n");

namespace {

struct Barrier { unsigned arrived, round; };

constexpr unsigned STACK_WORDS = 4096;
alignas(16) void* stacks[1024][STACK_WORDS];
void *resumes[1024], *scheduler;
Barrier block_barrier, warp_barriers[32];
unsigned offered[1024], current, threads, running, changes;
void (*entry)(void**);
void** arguments;

void thread_main() {
    entry(arguments);
    --running, ++changes;
    void* finished;
    resumes[current] = nullptr;
    switch_stack(&finished, scheduler);
}

// `needed` may fall meanwhile, as threads finish.
void wait_at(Barrier& barrier, const unsigned& needed) {
    const unsigned round = barrier.round;
    ++barrier.arrived, ++changes;
    while (barrier.round == round) {
        if (barrier.arrived >= needed) barrier = {0, round + 1}, ++changes;
        else switch_stack(&resumes[current], scheduler);
    }
}

void wait_for_warp() { wait_at(warp_barriers[current / 32], 32); }

void resume(unsigned thread) {
    current = thread;
    threadIdx = {thread % blockDim.x, thread / blockDim.x, 0};
    switch_stack(&scheduler, resumes[thread]);
}

void run_block() {
    running = threads;
    for (unsigned thread = threads; thread--;) {
        stacks[thread][STACK_WORDS - 2] = (void*)thread_main;
        resumes[thread] = &stacks[thread][STACK_WORDS - 8];
        resume(thread);
    }
    while (running) {
        const unsigned before = changes;
        for (unsigned thread = threads; thread--;)
            if (resumes[thread]) resume(thread);
        if (changes == before) {
            fputs("emulator: threads wait at a barrier that the others never reach\n", stderr);
            abort();
        }
    }
}

}  // namespace

void run_grid(void (*kernel)(void**), void** given, Place grid, Place block) {
    entry = kernel, arguments = given, gridDim = grid, blockDim = block;
    threads = block.x * block.y;
    for (blockIdx.y = grid.y; blockIdx.y--;)
        for (blockIdx.x = grid.x; blockIdx.x--;) run_block();
}

extern "C" {

void __syncthreads() { wait_at(block_barrier, running); }

unsigned __shfl_xor_sync(unsigned, unsigned value, int gap) {
    offered[current] = value;
    wait_for_warp();
    const unsigned taken = offered[current ^ gap];
    wait_for_warp();
    return taken;
}

unsigned __ballot_sync(unsigned, int vote) {
    offered[current] = vote != 0;
    wait_for_warp();
    unsigned votes = 0;
    for (unsigned lane = 0; lane < 32; ++lane) votes |= offered[current / 32 * 32 + lane] << lane;
    wait_for_warp();
    return votes;
}

float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
unsigned short float_to_half(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }

double host_erfinv(double x) {
    if (!(fabs(x) < 1)) return fabs(x) == 1 ? x * INFINITY : NAN;
    double low = 0, high = 7;
    for (int turn = 0; turn < 100; ++turn) {
        const double middle = (low + high) / 2;
        const bool below = fabs(x) < 0.5 ? erf(middle) < fabs(x) : erfc(middle) > 1 - fabs(x);
        (below ? low : high) = middle;
    }
    return copysign(low, x);
}

}
