#pragma once

#include <functional>

struct Place { unsigned x, y, z; };
struct Stream;

void run_grid(void (*kernel)(void**), void** arguments, Place grid, Place block);
// A null stream is the current device's default one. Returns a CUDA status.
int enqueue(Stream* stream, std::function<void()> work);
// Whether `bytes` from `address` lie in one allocation on the current device.
bool is_on_device(const void* address, size_t bytes);
