#include "streams.h"

#include <math.h>
#include <stdlib.h>

#define PI 3.14159265358979323846

enum {
    POOL_VALUES = 1 << 18,
    DRIFT_TURN = 100000,
};

/* SplitMix64. */
double draw_uniform(uint64_t *seed)
{
    uint64_t bits = *seed += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return ((double)((bits ^ bits >> 31) >> 12) + 0.5) * 0x1p-52;
}

double draw_normal(uint64_t *seed)
{
    double radius = sqrt(-2 * log(draw_uniform(seed)));
    return radius * cos(2 * PI * draw_uniform(seed));
}

/* Bailey's polar method. */
static double draw_student(uint64_t *seed, double freedom)
{
    double radius = sqrt(freedom * (pow(draw_uniform(seed), -2 / freedom) - 1));
    return radius * cos(2 * PI * draw_uniform(seed));
}

static double student_3(uint64_t *seed)
{
    return draw_student(seed, 3);
}

static double student_2(uint64_t *seed)
{
    return draw_student(seed, 2);
}

static double cauchy(uint64_t *seed)
{
    return draw_student(seed, 1);
}

static double lognormal(uint64_t *seed)
{
    return exp(draw_normal(seed));
}

static double pareto_3(uint64_t *seed)
{
    return 1 / cbrt(draw_uniform(seed));
}

static double pareto_1(uint64_t *seed)
{
    return 1 / draw_uniform(seed);
}

static double two_modes(uint64_t *seed)
{
    double mode = draw_uniform(seed) < 0.5 ? -1 : 1;
    return mode + 0.1 * draw_normal(seed);
}

static double geometric(uint64_t *seed)
{
    return floor(-log2(draw_uniform(seed)));
}

static double rounded(uint64_t *seed)
{
    return round(draw_normal(seed));
}

static double coin(uint64_t *seed)
{
    return draw_uniform(seed) < 0.5;
}

static double rare_one(uint64_t *seed)
{
    return draw_uniform(seed) < 0.001;
}

static double constant(uint64_t *seed)
{
    ++*seed;
    return 7;
}

const struct distribution distributions[DISTRIBUTION_COUNT] = {
    { "Normal", draw_normal, 1 },
    { "Uniform", draw_uniform, 0.28868 },
    { "Student t, 3 degrees", student_3, 1.7321 },
    { "Student t, 2 degrees", student_2, 1.6330 },
    { "Cauchy", cauchy, 2 },
    { "Lognormal", lognormal, 2.1612 },
    { "Pareto, index 3", pareto_3, 0.86603 },
    { "Pareto, index 1", pareto_1, 2.6667 },
    { "Two modes", two_modes, 1.005 },
    { "Geometric", geometric, 1.4142 },
    { "Rounded normal", rounded, 1.0408 },
    { "Coin", coin, 0.5 },
    { "Zeros, 0.1% ones", rare_one, 0.031607 },
    { "Constant", constant, 1 },
};

double stream_next(struct stream *stream)
{
    if (stream->distribution)
        return stream->distribution->draw(&stream->seed);
    double kept = stream->drawn ? stream->correlation : 0;
    stream->last = kept * stream->last + sqrt(1 - kept * kept) * draw_normal(&stream->seed);
    if (stream->request_share > 0 &&
        (!stream->drawn || draw_uniform(&stream->seed) * stream->request_length < 1))
        stream->request_level = draw_normal(&stream->seed);
    double phase = (double)(stream->drawn++ % (2 * (uint64_t)DRIFT_TURN));
    return sqrt(1 - stream->request_share) * stream->last +
           sqrt(stream->request_share) * stream->request_level +
           stream->drift * fabs(phase - DRIFT_TURN);
}

double training_curve(uint64_t step, double noise)
{
    double trend = 0.01 + 10 / (1 + (double)step / 10);
    double restart = 1 + 2 * exp(-(double)(step % 500) / 50);
    return trend * restart * (step / 700 % 2 ? 0.5 : 1) * noise;
}

struct model model_new(size_t vocabulary, uint64_t seed)
{
    struct model model = { seed, vocabulary, calloc(POOL_VALUES + vocabulary, sizeof(float)),
                           calloc(vocabulary, sizeof(float)) };
    if (!model.pool || !model.row)
        abort();
    for (size_t i = 0; i < POOL_VALUES + vocabulary; i++)
        model.pool[i] = (float)draw_normal(&model.seed);
    return model;
}

void model_free(struct model *model)
{
    free(model->pool);
    free(model->row);
}

lattice_tensor model_next(struct model *model, double gain)
{
    const float *normals = model->pool + (size_t)(draw_uniform(&model->seed) * POOL_VALUES);
    float offset = (float)(gain * draw_normal(&model->seed));
    float scale = (float)(gain * 2.5 * exp(0.1 * draw_normal(&model->seed)));
    for (size_t i = 0; i < model->vocabulary; i++)
        model->row[i] = offset + scale * normals[i];
    size_t favourite = (size_t)(draw_uniform(&model->seed) * (double)model->vocabulary);
    model->row[favourite] = offset + scale * (float)(3 - 1.5 * log(draw_uniform(&model->seed)));
    return (lattice_tensor){ .size = sizeof(lattice_tensor),
                             .data = model->row,
                             .columns = model->vocabulary,
                             .dtype = LATTICE_DTYPE_FLOAT32 };
}
