#include "system/probe/host.h"

#include <fenv.h>
#include <sched.h>
#include <signal.h>

enum {
    STACK_BYTES = 1024 * 1024
};

enum lattice__vectors lattice__host_vectors(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq"))
        return VECTORS_AVX512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return VECTORS_AVX2;
#endif
    return VECTORS_BASELINE;
}

int lattice__host_thread_start(pthread_t *thread, int core, void *(*work)(void *), void *argument)
{
    pthread_attr_t attributes;
    sigset_t all;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int result = pthread_attr_setsigmask_np(&attributes, &all);
    if (result == 0 && core >= 0) {
        cpu_set_t only;
        CPU_ZERO(&only);
        CPU_SET(core, &only);
        result = pthread_attr_setaffinity_np(&attributes, sizeof(only), &only);
    }
    /* A thread inherits its maker's floating-point modes. */
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    if (result == 0)
        result = pthread_create(thread, &attributes, work, argument);
    fesetenv(&callers);
    pthread_attr_destroy(&attributes);
    return result;
}
