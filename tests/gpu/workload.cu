/* Keeps a GPU busy for some seconds, and prints its launches a second. Usage: workload SECONDS */
#include <chrono>
#include <cstdio>
#include <cstdlib>

__global__ void spin(float *sink)
{
    float x = threadIdx.x / 1024.0f;
    for (int i = 0; i < 200000; i++)
        x = fmaf(x, x, -1.9f);
    *sink = x;
}

int main(int argc, char **argv)
{
    float *sink;
    if (argc != 2 || cudaMalloc(&sink, sizeof(*sink)) != cudaSuccess)
        return EXIT_FAILURE;
    auto start = std::chrono::steady_clock::now();
    double seconds = 0, launches = 0;
    for (; seconds < atof(argv[1]); launches++) {
        spin<<<2048, 256>>>(sink);
        if (cudaGetLastError() != cudaSuccess || cudaDeviceSynchronize() != cudaSuccess)
            return EXIT_FAILURE;
        seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    printf("%f\n", launches / seconds);
}
