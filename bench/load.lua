-- wrk script: send requests from a stock until the time is up, then wait for every answer, so
-- that the acknowledged count is exact. Arguments: stock file, seconds, connections. One thread.
local ffi = require("ffi")
ffi.cdef [[
  struct timeval { long seconds; long microseconds; };
  int gettimeofday(struct timeval *now, void *zone);
  int getpid(void);
  int kill(int pid, int signal);
]]
local SIGINT = 2
local clock = ffi.new("struct timeval")
local stock, stems, seconds, busy, only_thread
local inspected = false

local function now()
  ffi.C.gettimeofday(clock, nil)
  return tonumber(clock.seconds) + tonumber(clock.microseconds) / 1e6
end

function setup(thread)
  only_thread = thread
end

function init(args)
  stock, seconds, busy = assert(io.open(args[1], "rb")), tonumber(args[2]), tonumber(args[3])
  stock:setvbuf("full", 1048576)
  stems, sent = {}, 0
  for number = 0, tonumber(stock:read("*l")) - 1 do
    stems[number] = stock:read(tonumber(stock:read("*l")))
  end
end

function request()
  if not inspected then -- wrk parses the first request and never sends it.
    inspected = true
    return wrk.format()
  end
  ended = now()
  started = started or ended
  local sizes = ended - started < seconds and stock:read(12)
  if not sizes then
    busy = busy - 1
    if busy == 0 then ffi.C.kill(ffi.C.getpid(), SIGINT) end
    return "" -- The connection falls silent.
  end
  sent = sent + 1
  local head = stock:read(tonumber(sizes:sub(5, 10)))
  local tail = stock:read(tonumber(sizes:sub(11, 12))) or "" -- An empty one at the end is nil.
  return head .. stems[tonumber(sizes:sub(1, 4))] .. tail
end

function done(summary)
  local errors = summary.errors
  print(string.format(
    '{"sent":%d,"answered":%d,"refused":%d,"broken":%d,"started":%f,"ended":%f,"cpu":%f}',
    only_thread:get("sent"), summary.requests, errors.status,
    errors.connect + errors.read + errors.write,
    only_thread:get("started"), only_thread:get("ended"), os.clock()))
end
