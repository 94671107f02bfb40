// The Vives workload by hand. Each thread holds a few paths in registers for all periods.
// The random numbers are jaxlearn's own stream, so the two answers agree to rounding.
typedef unsigned int u32;
typedef unsigned long long u64;
constexpr int HELD = 8;

__device__ inline double uniform(u32 high, u32 low) {
  return (double((u64(high) << 32 | low) >> 12) + 0.5) * 0x1p-52;
}

// Philox-4x32-10, then Box and Muller's transform.
__device__ inline void normals(u64 key, u64 path, u32 pair, double* even, double* odd) {
  u32 a = path, b = path >> 32, c = pair, d = 0, low = key, high = key >> 32;
#pragma unroll
  for (int turn = 0; turn < 10; turn++, low += 0x9E3779B9u, high += 0xBB67AE85u) {
    u64 first = u64(a) * 0xD2511F53u, second = u64(c) * 0xCD9E8D57u;
    a = u32(second >> 32) ^ b ^ low, b = second, c = u32(first >> 32) ^ d ^ high, d = first;
  }
  double radius = sqrt(-2 * log(uniform(a, b))), sine, cosine;
  sincospi(2 * uniform(c, d) - 1, &sine, &cosine);
  *even = radius * cosine, *odd = radius * sine;
}

__device__ inline void add_over_warp(double* sum, double value) {
  for (int gap = warpSize / 2; gap; gap /= 2) value += __shfl_down_sync(~0u, value, gap);
  if (threadIdx.x % warpSize == 0) atomicAdd(sum, value);
}

// `sums` has a sum and a sum of squares for each of an even number of periods.
extern "C" __global__ void vives(u64 theta_key, u64 noise_key, int periods, const double* keep,
                                 const double* scale, double* sums) {
  extern __shared__ double block_sums[];
  for (int i = threadIdx.x; i < 2 * periods; i += blockDim.x) block_sums[i] = 0;
  __syncthreads();
  u64 first = (u64(blockIdx.x) * blockDim.x + threadIdx.x) * HELD;
  double error[HELD], noise[2];
#pragma unroll
  for (int i = 0; i < HELD; i++) normals(theta_key, first + i, 0, &error[i], noise);
  for (int t = 0; t < periods; t += 2) {
    double own[4] = {};
#pragma unroll
    for (int i = 0; i < HELD; i++) {
      normals(noise_key, first + i, t / 2, noise, noise + 1);
#pragma unroll
      for (int k = 0; k < 2; k++) {
        error[i] = keep[t + k] * error[i] - scale[t + k] * noise[k];
        own[2 * k] += error[i], own[2 * k + 1] += error[i] * error[i];
      }
    }
#pragma unroll
    for (int k = 0; k < 4; k++) add_over_warp(block_sums + 2 * t + k, own[k]);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < 2 * periods; i += blockDim.x) atomicAdd(sums + i, block_sums[i]);
}
