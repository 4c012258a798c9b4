// bitfold-mpi: the same commands, with `compress` shared among the ranks. Finished modules travel through
// the file system, and statistics through MPI.
#include <algorithm>
#include <chrono>
#include <thread>

#include <mpi.h>

#include "cli/program.h"

namespace bitfold::cli {
namespace {

class MpiWorld final : public Communicator {
 public:
  MpiWorld() {
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  }

  size_t size() const override { return size_; }
  size_t rank() const override { return rank_; }

  /// MPI_Barrier would spin, on a core that a slower rank could use.
  void barrier() override {
    MPI_Request barrier = MPI_REQUEST_NULL;
    MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
    for (int done = 0; MPI_Test(&barrier, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }

  void broadcast(std::span<std::byte> bytes, size_t root) override {
    constexpr size_t kMostAtOnce = size_t{1} << 30;  // MPI counts in ints
    barrier();
    for (size_t first = 0; first < bytes.size(); first += kMostAtOnce) {
      MPI_Bcast(&bytes[first], static_cast<int>(std::min(kMostAtOnce, bytes.size() - first)), MPI_BYTE,
                static_cast<int>(root), MPI_COMM_WORLD);
    }
  }

 private:
  int size_ = 1;
  int rank_ = 0;
};

}  // namespace
}  // namespace bitfold::cli

int main(int argc, char** argv) {
  int threading = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threading);
  bitfold::cli::MpiWorld world;
  const int status = bitfold::cli::run_program(argc, argv, world);
  // The others would wait for this rank for ever. What they have finished is kept for the next run.
  if (status != 0) MPI_Abort(MPI_COMM_WORLD, status);
  world.barrier();
  MPI_Finalize();
  return status;
}
