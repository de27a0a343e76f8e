#pragma once

/// Marks what the shared library exports. Everything else, LLVM included, is hidden.
#define FUSEWISE_API [[gnu::visibility("default")]]
