/* Shows this machine, and what a job with one CPU and half of the GPUs should get of it.
 *
 *     cc hardware.c $(pkg-config --cflags --libs lattice)
 */
#include <stdio.h>
#include <stdlib.h>

#include <lattice/hardware.h>

static lattice_error error;

static void check(lattice_status status)
{
    if (status != LATTICE_OK) {
        fprintf(stderr, "%s. %s\n", error.message, error.hint);
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    lattice_hardware *hardware;
    char *text;
    check(lattice_hardware_discover(NULL, &hardware, &error));
    check(lattice_hardware_dup_text(hardware, &text, &error));
    puts(text);
    lattice_free(text);

    const lattice_hardware_gpu *const *gpus = lattice_hardware_get_gpus(hardware);
    size_t count = 0;
    while (gpus[count])
        count++;
    lattice_hardware_request request = { sizeof(request), .gpu_count = count / 2, .cpu_count = 1 };
    lattice_hardware_choice *choice;
    check(lattice_hardware_choose(hardware, &request, &choice, &error));
    printf("The job gets CPU %u, of NUMA node %u.\n", choice->cpus[0], choice->numa_nodes[0]);
    for (size_t i = 0; i < choice->gpu_count; i++)
        printf("It gets GPU %u, %s.\n", choice->gpus[i], gpus[choice->gpus[i]]->uuid);
    lattice_free(choice);
    lattice_hardware_free(hardware);
    return EXIT_SUCCESS;
}
