// Spools a process's records, and has them written out when it exits or catches a fatal signal.

#include "process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <ctime>

namespace {

// Never destroyed, as it is needed at exit.
struct Paths {
    std::string python = setting("STANDIN_PYTHON"), writer = setting("STANDIN_WRITER");
    std::string folder = setting("ROCPROF_TMPDIR"), spool, pid;
}* paths;

pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
std::atomic<int> spool_file{-1};
std::atomic<bool> finished;
bool keeps_handlers;
struct sigaction program_handlers[NSIG];

int real_sigaction(int number, const struct sigaction* action, struct sigaction* old) {
    static auto real = reinterpret_cast<decltype(&sigaction)>(dlsym(RTLD_NEXT, "sigaction"));
    return real(number, action, old);
}

bool is_caught(int number) {
    return number == SIGINT || number == SIGQUIT || number == SIGABRT || number == SIGTERM;
}

// The writer's status says how the process is to end: see write.py.
void finish() {
    if (finished.exchange(true) || spool_file < 0) return;
    const char* words[] = {paths->python.c_str(), "-ESB", paths->writer.c_str(),
                           paths->pid.c_str(), paths->spool.c_str(), nullptr};
    char* no_environment[] = {nullptr};
    pid_t writer;
    int status = 0;
    if (posix_spawn(&writer, words[0], nullptr, nullptr, const_cast<char**>(words), no_environment))
        _exit(70);
    while (waitpid(writer, &status, 0) < 0 && errno == EINTR) {}
    if (!WIFEXITED(status) || WEXITSTATUS(status) == 0) return;
    if (WEXITSTATUS(status) != 128 + SIGABRT) _exit(WEXITSTATUS(status));
    struct sigaction fatal = {};
    real_sigaction(SIGABRT, &fatal, nullptr);
    abort();
}

void on_signal(int number, siginfo_t* info, void* context) {
    while (wait(nullptr) > 0 || errno == EINTR) {}
    finish();
    const auto& own = program_handlers[number];
    if (own.sa_flags & SA_SIGINFO)
        own.sa_sigaction(number, info, context);
    else if (own.sa_handler != SIG_DFL && own.sa_handler != SIG_IGN)
        own.sa_handler(number);
    raise(number);
}

[[gnu::constructor]] void start() {
    paths = new Paths;
    if (paths->folder.empty()) {
        char here[4096];
        paths->folder = getcwd(here, sizeof here) ? here : ".";
    }
    pthread_atfork(nullptr, nullptr, [] {
        opening = PTHREAD_MUTEX_INITIALIZER;
        spool_file = -1;
    });
    atexit(finish);
    if (setting("ROCPROF_SIGNAL_HANDLERS") == "0") return;
    struct sigaction ours = {};
    ours.sa_sigaction = on_signal;
    ours.sa_flags = SA_SIGINFO | SA_RESETHAND;
    for (int number = 1; number < NSIG; number++)
        if (is_caught(number)) real_sigaction(number, &ours, &program_handlers[number]);
    keeps_handlers = true;
}

}  // namespace

std::string setting(const char* name) {
    const char* value = getenv(name);
    return value ? value : "";
}

void log_line(char level, const std::string& text) {
    char stamp[32];
    time_t now = time(nullptr);
    tm parts;
    strftime(stamp, sizeof stamp, "%Y%m%d %T", gmtime_r(&now, &parts));
    dprintf(2, "%c%s.000000 %d tool.cpp:1] %s\n", level, stamp, gettid(), text.c_str());
}

void spool(const std::string& line) {
    if (finished) return;
    pthread_mutex_lock(&opening);
    if (spool_file < 0) {
        std::string folder = paths->folder + "/.rocprofv3";
        for (size_t end = 1; end <= folder.size(); end++)
            if (end == folder.size() || folder[end] == '/') mkdir(folder.substr(0, end).c_str(), 0777);
        paths->pid = std::to_string(getpid());
        paths->spool = folder + "/" + std::to_string(getppid()) + "-" + paths->pid + "-records.dat";
        spool_file = open(paths->spool.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0666);
    }
    pthread_mutex_unlock(&opening);
    if (write(spool_file, line.data(), line.size()) == ssize_t(line.size())) return;
    log_line('F', "cannot write " + paths->spool);
    abort();
}

// The program's handlers for the caught signals are noted, and not installed.
extern "C" int sigaction(int number, const struct sigaction* action, struct sigaction* old) {
    if (!keeps_handlers || !is_caught(number)) return real_sigaction(number, action, old);
    struct sigaction before = program_handlers[number];
    if (action) program_handlers[number] = *action;
    if (old) *old = before;
    return 0;
}

extern "C" sighandler_t signal(int number, sighandler_t handler) {
    struct sigaction action = {}, old = {};
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART;
    return sigaction(number, &action, &old) ? SIG_ERR : old.sa_handler;
}
