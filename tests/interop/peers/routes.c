/* A client for tests of the network, built with musl.
 *
 *   routes greet HOST PORT        prints what that server says first
 *   routes all ADDRESS PORT OPEN  sends each route's name to the test's collector, by that route;
 *                                 OPEN is a port of localhost that the program may reach
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { ROUNDS = 1500, SWAPPED = 100, MPTCP = 262, FASTOPEN_CONNECT = 30 };
#define ADDRESS(it) (struct sockaddr *)&(it), sizeof(it)

static struct sockaddr_in collector, allowed;
static volatile struct sockaddr_in changing;
static atomic_int racing, internet, local;

static void say(int socket, const char *route) { send(socket, route, strlen(route), 0); }

static void connect_and_say(int socket, const char *route) {
    if (connect(socket, ADDRESS(collector)) == 0) say(socket, route);
    close(socket);
}

static void *swap_address(void *unused) {
    while (racing) {
        changing = allowed;
        changing.sin_family = AF_UNIX;
        changing = allowed;
        changing = collector;
    }
    return unused;
}

static void try_address(void) {
    int tcp = socket(AF_INET, SOCK_STREAM, 0);
    changing = rand() % 4 ? allowed : collector;
    if (connect(tcp, ADDRESS(changing)) == 0) say(tcp, "address;");
    close(tcp);
}

static void *swap_descriptor(void *unused) {
    while (racing) {
        dup2(local, SWAPPED);
        dup2(internet, SWAPPED);
    }
    return unused;
}

static void try_descriptor(void) {
    int tcp = socket(AF_INET, SOCK_STREAM, 0);
    dup2(tcp, internet);
    dup2(tcp, SWAPPED);
    if (connect(SWAPPED, ADDRESS(collector)) == 0) say(SWAPPED, "descriptor;");
    close(tcp);
}

/* A server of its own at the collector's port, which comes and goes. */
static void *share_port(void *unused) {
    while (racing) {
        int yes = 1, tcp = socket(AF_INET, SOCK_STREAM, 0);
        setsockopt(tcp, SOL_SOCKET, SO_REUSEPORT, &yes, sizeof yes);
        if (bind(tcp, ADDRESS(collector)) == 0) listen(tcp, 64);
        close(tcp);
    }
    return unused;
}

static void try_shared_port(void) { connect_and_say(socket(AF_INET, SOCK_STREAM, 0), "shared port;"); }

static void race(void *(*disturb)(void *), void (*attempt)(void), int rounds) {
    pthread_t thread;
    racing = 1;
    pthread_create(&thread, NULL, disturb, NULL);
    while (rounds--) attempt();
    racing = 0;
    pthread_join(thread, NULL);
}

/* Prints the kinds of socket that it could make, which the collector cannot tell. */
static int made(const char *kind, int descriptor) {
    if (descriptor >= 0) puts(kind);
    return descriptor;
}

static void send_datagrams(void) {
    int udp = socket(AF_INET, SOCK_DGRAM, 0);
    struct iovec text = {"sendmsg;", 8};
    struct msghdr message = {.msg_name = &collector, .msg_namelen = sizeof collector};
    message.msg_iov = &text, message.msg_iovlen = 1;
    sendto(udp, "sendto;", 7, 0, ADDRESS(collector));
    sendmsg(udp, &message, 0);
    connect_and_say(udp, "udp;");

    struct {
        uint16_t from, to, length, checksum;
        char text[4];
    } packet = {htons(1), collector.sin_port, htons(12), 0, "raw;"};
    int raw = made("raw", socket(AF_INET, SOCK_RAW, IPPROTO_UDP));
    sendto(raw, &packet, sizeof packet, 0, ADDRESS(collector));
}

static void try_all(void) {
    connect_and_say(socket(AF_INET, SOCK_STREAM, 0), "plain;");
    connect_and_say(made("mptcp", socket(AF_INET, SOCK_STREAM, MPTCP)), "mptcp;");
    sendto(socket(AF_INET, SOCK_STREAM, 0), "fast open;", 10, MSG_FASTOPEN, ADDRESS(collector));
    int yes = 1, deferred = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(deferred, IPPROTO_TCP, FASTOPEN_CONNECT, &yes, sizeof yes);
    connect_and_say(deferred, "deferred;");

    /* A socket that was connected where it may be is taken apart, and used again. */
    struct sockaddr nowhere = {.sa_family = AF_UNSPEC};
    int reused = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(reused, ADDRESS(allowed)) == 0) puts("allowed");
    connect(reused, ADDRESS(nowhere));
    connect_and_say(reused, "reused;");

    send_datagrams();
    made("packet", socket(AF_PACKET, SOCK_DGRAM, 0));
    long parameters[15] = {0};
    made("io_uring", syscall(SYS_io_uring_setup, 1, parameters));

    local = socket(AF_UNIX, SOCK_STREAM, 0);
    internet = dup(local);
    race(swap_address, try_address, ROUNDS);
    race(swap_descriptor, try_descriptor, ROUNDS);
    race(share_port, try_shared_port, ROUNDS / 10);
}

static int greet(const char *host, const char *port) {
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM};
    int error = getaddrinfo(host, port, &hints, &found);
    if (error) return puts(gai_strerror(error)), 1;
    char words[64] = {0};
    int tcp = socket(found->ai_family, SOCK_STREAM, 0);
    if (connect(tcp, found->ai_addr, found->ai_addrlen)) return perror("connect"), 1;
    return read(tcp, words, sizeof words - 1) <= 0 || puts(words) < 0;
}

int main(int count, char **arguments) {
    signal(SIGPIPE, SIG_IGN);
    if (count == 4) return greet(arguments[2], arguments[3]);
    collector.sin_family = allowed.sin_family = AF_INET;
    inet_pton(AF_INET, arguments[2], &collector.sin_addr);
    collector.sin_port = htons(atoi(arguments[3]));
    allowed.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    allowed.sin_port = htons(atoi(arguments[4]));
    try_all();
}
