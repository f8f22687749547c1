/* Stands for the suites on GPU memory where they cannot be built. */
#include <gtest/gtest.h>

TEST(gpu_memory, is_not_built)
{
    GTEST_SKIP() << "configure found no cuda.h, so the cuda module and its suites are left out";
}
