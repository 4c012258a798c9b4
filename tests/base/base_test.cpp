#include <atomic>
#include <cmath>
#include <fstream>
#include <set>
#include <thread>

#include <sched.h>
#include <sys/stat.h>

#include "base/float16.h"
#include "base/options.h"
#include "base/os/cgroup.h"
#include "base/os/numa.h"
#include "base/os/staging.h"
#include "base/strings.h"
#include "base/thread_pool.h"
#include "support/errors.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

/// Every finite value survives a round trip, and every midpoint goes to its even neighbour.
template <class Half>
void check_rounding(uint16_t infinity) {
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const auto low = static_cast<float>(Half{bits});
    const float middle = low + (static_cast<float>(Half{static_cast<uint16_t>(bits + 1)}) - low) / 2;
    ASSERT_EQ(Half::from(-low).bits, bits | 0x8000);
    ASSERT_EQ(Half::from(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(Half::from(middle).bits, bits + bits % 2);
    ASSERT_EQ(Half::from(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(Half::from(3.4e38F).bits, infinity);
  EXPECT_TRUE(std::isnan(static_cast<float>(Half::from(NAN))));
}

TEST(Float16, RoundsToNearestEven) {
  check_rounding<Float16>(0x7C00);
  check_rounding<BFloat16>(0x7F80);
  EXPECT_EQ(static_cast<float>(Float16{0x3C00}), 1);
  EXPECT_EQ(static_cast<float>(Float16{1}), 0x1p-24F);
}

TEST(ThreadPool, RunsEachTaskOnceWithAnyNumberOfThreads) {
  for (const size_t threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    for (size_t count = 0; count < 300; ++count) {
      std::vector<std::atomic<int>> runs(count);
      pool.for_each(count, [&](size_t i) { pool.for_each(2, [&](size_t) { ++runs[i]; }); });
      for (const std::atomic<int>& run : runs) ASSERT_EQ(run, 2);
    }
  }
}

TEST(ThreadPool, CarriesAnExceptionToTheCallerAndGoesOn) {
  ThreadPool pool(3);
  const auto fail_late = [](size_t i) {
    if (i == 90) throw Error("task", "it failed", "retry");
  };
  EXPECT_THAT([&] { pool.for_each(100, fail_late); }, fails_with("task: it failed; retry"));
  std::atomic<size_t> covered = 0;
  pool.for_each_run(100, 7, [&](size_t, size_t length) { covered += length; });
  EXPECT_EQ(covered, 100);
}

TEST(ThreadPool, TheOthersDoTheShareOfAThreadThatIsHeldUp) {
  constexpr size_t kTasks = 1000;
  for (const size_t held : {size_t{0}, kTasks / 3, kTasks - 1}) {
    ThreadPool pool(3);
    std::atomic<size_t> done = 0;
    pool.for_each(kTasks, [&](size_t task) {
      while (task == held && done < kTasks - 1) std::this_thread::yield();
      ++done;
    });
    EXPECT_EQ(done, kTasks);
  }
}

TEST(Numa, WeightsAreSpreadOnlyWhenThreadsNeedSeveralNodes) {
  const TempFolder root;
  const std::vector<size_t> cores = {0, 1, 2, 5};
  EXPECT_THAT(nodes_spanned(root.path(), cores, 4), testing::IsEmpty());
  for (const char* entry :
       {"node0/cpu0", "node0/cpu1", "node0/cpu2", "node1/cpu3", "node12/cpu5", "node2", "power"})
    fs::create_directories(root / "sys/devices/system/node" / entry);
  EXPECT_THAT(nodes_spanned(root.path(), cores, 4), testing::ElementsAre(0, 12));
  EXPECT_THAT(nodes_spanned(root.path(), cores, 3), testing::IsEmpty());
  EXPECT_THAT(nodes_spanned(root.path(), std::span(cores).first(2), 8), testing::IsEmpty());
}

size_t running_threads() {
  size_t running = 0;
  for (const fs::directory_entry& thread : fs::directory_iterator("/proc/self/task")) {
    running += contains(read_text(thread.path() / "stat"), ") R ") ? 1 : 0;
  }
  return running;
}

TEST(ThreadPool, IdleWorkersGoToSleep) {
  ThreadPool pool(4);
  pool.for_each(100, [](size_t) {});
  for (int attempt = 0; attempt < 3000 && running_threads() > 1; ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_EQ(running_threads(), 1);
}

TEST(ThreadPool, TakesItsSizeFromTheAffinityMask) {
  size_t size = 0;
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof one, &one) == 0) size = ThreadPool().size();
  }).join();
  EXPECT_EQ(size, 1);
}

TEST(Cgroup, TheTightestQuotaOnThePathCounts) {
  const TempFolder root;
  const auto put = [&](const fs::path& file, std::string_view text) {
    fs::create_directories((root / file).parent_path());
    std::ofstream(root / file) << text;
  };
  EXPECT_EQ(cgroup_cores(root.path()), std::nullopt);
  put("proc/self/cgroup", "0::/jobs/7/step\n");
  put("sys/fs/cgroup/jobs/7/step/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_cores(root.path()), std::nullopt);
  put("sys/fs/cgroup/jobs/7/cpu.max", "250000 100000\n");
  put("sys/fs/cgroup/cpu.max", "800000 100000\n");
  EXPECT_EQ(cgroup_cores(root.path()), 3);
  put("sys/fs/cgroup/jobs/7/memory.max", "max\n");
  EXPECT_EQ(cgroup_memory(root.path()), std::nullopt);
  put("sys/fs/cgroup/jobs/memory.max", "8000000000\n");
  EXPECT_EQ(cgroup_memory(root.path()), 8'000'000'000);

  put("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/not/mounted/here\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cgroup_cores(root.path()), std::nullopt);
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(cgroup_cores(root.path()), 1);
}

std::set<fs::path> names_in(const fs::path& folder) {
  std::set<fs::path> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    names.insert(entry.path().filename());
  }
  return names;
}

TEST(Staging, TheOldFolderSurvivesUntilTheNewOneIsWhole) {
  const TempFolder folder;
  write_text(folder / "out/old", "");
  for (const bool completes : {false, true}) {
    Staging staging(folder / "out/");
    write_text(staging.path() / "new", "");
    EXPECT_THAT(names_in(folder / "out"), testing::ElementsAre("old"));
    if (completes) staging.commit();
  }
  EXPECT_THAT(names_in(folder / "out"), testing::ElementsAre("new"));
  EXPECT_THAT(names_in(folder.path()), testing::ElementsAre("out"));
}

TEST(Staging, RefusesASecondWriterAndClearsADeadOnesLeftovers) {
  const TempFolder folder;
  write_text(folder / ".out.partial/draft/half", "");
  const Staging first(folder / "out");
  EXPECT_FALSE(fs::exists(first.path()));
  write_text(first.path(), "mine");
  EXPECT_THAT([&] { const Staging second(folder / "out"); }, fails_with("another bitfold"));
  EXPECT_EQ(read_text(first.path()), "mine");
}

TEST(Staging, NeverReplacesAPipeOrADevice) {
  const TempFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THAT([&] { write_text(folder / "pipe", ""); }, fails_with("a device or a pipe"));
}

TEST(Text, WindowsLineEndsAreConvertedUnlessKept) {
  const TempFolder folder;
  write_text(folder / "a", "a\r\nb\rc\r\r\n\r");
  EXPECT_EQ(read_text(folder / "a"), "a\nb\nc\n\n\n");
  EXPECT_EQ(read_text(folder / "a", LineEnds::AsStored), "a\r\nb\rc\r\r\n\r");
  EXPECT_THAT([&] { read_text(folder.path()); }, fails_with("not a folder"));
}

TEST(Strings, NamesCannotDriveTheTerminal) {
  EXPECT_EQ(printable("é\x1b[2J\n\xC2\x9B"), "é\\x1b[2J\\x0a\\x9b");
  EXPECT_STREQ(Error("a\x1b", "b", "c").what(), "a\\x1b: b; c");
}

TEST(Options, BadValuesAreWrongCalls) {
  const Options options = {{"--n", "12x"}, {"--p", "nan"}, {"--k", "-1"}};
  EXPECT_THAT([&] { options.integer("--n"); }, fails_with<UsageError>("--n 12x", "whole number"));
  EXPECT_THAT([&] { options.number("--p", 0, 1); }, fails_with<UsageError>("from 0 to 1"));
  EXPECT_THAT([&] { options.integer("--k", 0); }, fails_with<UsageError>("0 or more"));
  EXPECT_EQ(options.integer("--absent"), std::nullopt);
}

}  // namespace
}  // namespace bitfold::test
