// How sentence-transformers makes one embedding of a text, between its files and GGUF's `pooling_type`.
#pragma once

#include "language_models/job.hpp"

namespace language_models {

void put_pooling(Job& job);

// For a job that has its folder.
void take_pooling(Job& job);

}  // namespace language_models
