import { LEASE_MS, RECOVERY_MS } from '../invalidation/coordinator.js';
import { LATE_MS } from '../invalidation/lease-policy.js';
import { PAUSES_HEAD } from '../invalidation/pauses.js';
import { script } from './client.js';

const LIFE_MS = 7 * 86_400_000;
const MAX_LOG_BYTES = 4 * 2 ** 20;
export const ENTRIES_PER_READ = 256;

// KEYS: the coordinator's hash and its log, a list. docs/architecture.md describes the fields.
// ARGV: the instance, the fleet's channel, what the instance has heard (epoch, seq, term, entry time), the server's
// run id (empty if unknown), and 1 on the first call of a connection.
// The first write needs no memory, after which a full Redis lets the script's few small writes through.
const OPEN = `
local hub, log, instance, channel, server, isFirstCall = KEYS[1], KEYS[2], ARGV[1], ARGV[2], ARGV[7], ARGV[8] == '1'
local heardEpoch, heardSeq, heardTerm, heardEntryTime = ARGV[3] + 0, ARGV[4] + 0, ARGV[5] + 0, ARGV[6] + 0
redis.call('PEXPIRE', hub, ${LIFE_MS})
local time = redis.call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

local function whole(text)
  local number = text and (text == '0' or string.match(text, '^[1-9]%d*$')) and tonumber(text)
  return number and number < 2 ^ 53 - 2 ^ 40 and number or nil
end

local NUMBERS = {'epoch', 'seq', 'term', 'previousTerm', 'base', 'repaired', 'entryTime', 'logBytes', 'unknownUntil',
  'recoverUntil', 'lastActive', 'isVouched'}
local stored = redis.pcall('HMGET', hub, 'server', 'awaited', '@' .. instance, 'paused', unpack(NUMBERS))
if stored.err then redis.call('UNLINK', hub) end
local s, isWhole = {server = stored[1], awaited = stored[2] or '', paused = stored[4] or ''}, true
for at, field in ipairs(NUMBERS) do
  s[field] = whole(stored[at + 4])
  isWhole = isWhole and s[field]
end

local function save(changes)
  local flat = {}
  for field, value in pairs(changes) do
    s[field], flat[#flat + 1], flat[#flat + 2] = value, field, value
  end
  redis.call('HSET', hub, unpack(flat))
end

-- Calls visit(holder, msLeft, topics) for each lease. No time is more than a lease ahead, unless it is damaged or the
-- server's clock was set back.
local function eachLease(visit)
  local fields = redis.call('HGETALL', hub)
  for i = 1, #fields, 2 do
    if string.sub(fields[i], 1, 1) == '@' then
      local ends, topics = string.match(fields[i + 1], '^(%d+) %d+ (.*)$')
      if not ends or ends - now > ${LEASE_MS} then
        ends, topics = now + ${LEASE_MS}, '*'
        redis.call('HSET', hub, fields[i], string.format('%.0f 0 *', ends))
      end
      visit(string.sub(fields[i], 2), ends - now, topics)
    end
  end
end

-- Voids everything that is stored.
local function startEpoch()
  save({epoch = math.max(micros, heardEpoch + 1, (s.epoch or 0) + 1), seq = 0, term = 0, previousTerm = 0, base = 0,
    repaired = 0, entryTime = 0, logBytes = 0, unknownUntil = now + ${LEASE_MS}, recoverUntil = 0, lastActive = 0,
    isVouched = 0, awaited = ''})
  redis.call('PEXPIRE', hub, ${LIFE_MS})
  redis.call('UNLINK', log)
end

-- The server is a promoted replica or has restarted, and may lack the last evictions. The instances that were active
-- are awaited, to send them again.
local function startTerm()
  if s.recoverUntil > 0 then return startEpoch() end
  local endings, latest, awaited = {}, -math.huge, ''
  eachLease(function(holder, left) endings[holder], latest = left, math.max(latest, left) end)
  for holder, left in pairs(endings) do
    if left > latest - ${LEASE_MS} then awaited = awaited .. holder .. ' ' end
  end
  local term = math.max(micros, s.seq + 1, heardSeq + 1)
  save({seq = term, term = term, previousTerm = s.term, base = s.seq, repaired = s.seq, entryTime = 0, isVouched = 0,
    unknownUntil = now + ${LEASE_MS}, recoverUntil = now + ${RECOVERY_MS}, awaited = awaited,
    lastActive = math.max(0, s.entryTime, now + latest - ${LEASE_MS})})
end

-- The last entry is 1 back.
local function timeOfEntry(back)
  local entry = redis.pcall('LINDEX', log, -back)
  return type(entry) == 'string' and tonumber(string.match(entry, '^%["evicted",%d+,%d+,(%d+),') or '')
end

-- Whether the server has given numbers that the instance heard elsewhere to other evictions.
local function hasDiverged()
  if heardSeq > s.seq then return s.entryTime > heardEntryTime end
  local time = timeOfEntry(s.seq - heardSeq + 1)
  return time and time ~= heardEntryTime
end

local isSameEpoch = isWhole and heardEpoch == s.epoch
local isSameTerm = isSameEpoch and heardTerm == s.term
local isNewServer = isFirstCall and server ~= '' and server ~= s.server
if not isWhole or heardEpoch > s.epoch or (isSameEpoch and heardTerm > s.previousTerm and not isSameTerm) then startEpoch()
elseif isSameTerm and isFirstCall and heardEntryTime > 0 and hasDiverged() then startEpoch()
elseif isNewServer or (isSameTerm and heardSeq > s.seq) then startTerm() end
-- A hash that was lost must name its server again, for the next failover to show.
if isNewServer or (server ~= '' and not s.server) then save({server = server}) end`;

const REVISION_OF = `
local function revisionOf(pauses)
  local digits = string.match(pauses, '${PAUSES_HEAD}')
  return digits and #digits <= 15 and tonumber(digits) or 0
end`;

// KEYS: the coordinator's hash. ARGV: an id for the fleet, which counts unless it has one.
export const FLEET_ID = script(`
redis.call('PEXPIRE', KEYS[1], ${LIFE_MS})
if not redis.call('HGET', KEYS[1], 'fleet') then redis.call('HSET', KEYS[1], 'fleet', ARGV[1]) end
redis.call('PEXPIRE', KEYS[1], ${LIFE_MS})
return redis.call('HGET', KEYS[1], 'fleet')`);

// KEYS: the coordinator's hash. ARGV: the masters that have been repaired. Unlike a plain HSET, a full Redis takes it.
export const LIST_MASTERS = script(`
if redis.call('PEXPIRE', KEYS[1], ${LIFE_MS}) == 1 then redis.call('HSET', KEYS[1], 'masters', ARGV[1]) end`);

// ARGV[9..]: the revision of the list of what is paused that the instance has changed, and the new list.
export const REPLACE_PAUSES = script(`${OPEN}${REVISION_OF}
if revisionOf(s.paused) <= ARGV[9] + 0 then save({paused = ARGV[10]}) end
return s.paused`);

// ARGV[9..]: when the instance last heard, after which number it keeps entries, up to which it has sent them again, the
// count of this request, the topics of its lease, its list of what is paused, and 1 if the server restarted from its AOF.
export const SYNC = script(`${OPEN}${REVISION_OF}
local heardTime, keptAfter, resentTo, count, topics = ARGV[9] + 0, ARGV[10] + 0, ARGV[11] + 0, ARGV[12] + 0, ARGV[13]
local function isOfPreviousTerm() return heardEpoch == s.epoch and heardTerm == s.previousTerm and heardTerm ~= s.term end
local function reply(lacksAfter, entries)
  return {s.epoch, s.seq, s.term, s.previousTerm, s.base, s.entryTime, now, s.recoverUntil, lacksAfter, entries, s.paused}
end

if ARGV[14] ~= s.paused and revisionOf(ARGV[14]) > revisionOf(s.paused) then save({paused = ARGV[14]}) end

if isOfPreviousTerm() and heardSeq > s.repaired then
  if resentTo >= heardSeq then save({repaired = heardSeq})
  elseif keptAfter <= s.repaired then return reply(s.repaired, false)
  else startEpoch() end
end

if count >= tonumber(string.match(stored[3] or '', '^%d+ (%d+) ') or 0) then
  local lease = string.format('%.0f %.0f ', now + ${LEASE_MS}, count) .. topics
  if redis.call('HSET', hub, '@' .. instance, lease) == 1 then
    eachLease(function(holder, left) if left < -60000 then redis.call('HDEL', hub, '@' .. holder) end end)
  end
end

-- A server that stops may have written its last entries to its AOF without having sent them to anyone.
local function lacksOnlyLastMoment()
  if ARGV[15] ~= '1' then return false end
  local firstMissed = timeOfEntry(s.seq - s.term + s.base - heardSeq)
  return firstMissed and firstMissed >= s.lastActive - ${LATE_MS}
end

-- An instance vouches for the repair if it was in touch to the end, and heard what this server has.
if s.recoverUntil > 0 then
  local from, to = string.find(s.awaited, instance .. ' ', 1, true)
  if from then save({awaited = string.sub(s.awaited, 1, from - 1) .. string.sub(s.awaited, to + 1)}) end
  local wasInTouch = isOfPreviousTerm() and heardTime >= s.lastActive - ${LEASE_MS}
  if wasInTouch and (heardSeq >= s.base or lacksOnlyLastMoment()) then save({isVouched = 1}) end
  if s.awaited == '' or now >= s.recoverUntil or s.recoverUntil > now + ${RECOVERY_MS} then
    if s.isVouched == 1 then save({recoverUntil = 0, awaited = ''}) else startEpoch() end
    redis.call('PUBLISH', channel, '["recovered"]')
  end
end

local missed
if heardEpoch == s.epoch and heardTerm == s.term then missed = s.seq - heardSeq
elseif isOfPreviousTerm() then missed = s.seq - s.term + math.max(0, s.base - heardSeq) end
if missed == 0 then return reply(-1, {}) end
local length = redis.pcall('LLEN', log)
if not missed or type(length) ~= 'number' or length < missed then return reply(-1, false) end
return reply(-1, redis.call('LRANGE', log, length - missed, length - missed + ${ENTRIES_PER_READ - 1}))`);

// KEYS[3..]: filters that must not exist, fences to reserve, and keys to delete. It gives the name of a filter that does.
// ARGV[9..]: the evictions as JSON, their topics or '*' to void everything, the number of filters, the life of a
// reservation, and each one's token.
export const PUBLISH = script(`${OPEN}
local topics, fences, deleted = ARGV[10], 3 + ARGV[11], 3 + ARGV[11] + #ARGV - 12
for at = 3, fences - 1 do
  if redis.call('EXISTS', KEYS[at]) == 1 then return KEYS[at] end
end
if topics == '*' then startEpoch() end
if #KEYS >= deleted then redis.call('UNLINK', unpack(KEYS, deleted)) end
for at = fences, deleted - 1 do redis.call('SET', KEYS[at], ARGV[13 + at - fences], 'PX', ARGV[12]) end

local entry = string.format('["evicted",%.0f,%.0f,%.0f,"%s",', s.epoch, s.seq + 1, now, instance) .. ARGV[9] .. ']'
local length = redis.pcall('RPUSH', log, entry)
if type(length) ~= 'number' then
  redis.call('UNLINK', log)
  length = redis.call('RPUSH', log, entry)
end
local bytes = (length > 1 and s.logBytes or 0) + #entry
while bytes > ${MAX_LOG_BYTES} do
  local oldest = redis.call('LPOP', log)
  bytes = oldest and bytes - #oldest or 0
end
redis.call('PEXPIRE', log, ${LIFE_MS})
save({seq = s.seq + 1, entryTime = now, logBytes = bytes})
redis.call('PUBLISH', channel, entry)

local holders = {}
eachLease(function(holder, left, held)
  if left < 0 or holder == instance or held == '' then return end
  local isConcerned = held == '*' or topics == '*'
  for topic in string.gmatch(topics, '%w+') do isConcerned = isConcerned or string.find(held, topic, 1, true) end
  if isConcerned then holders[#holders + 1] = {holder, left + 1} end
end)
if s.unknownUntil > now + ${LEASE_MS} then save({unknownUntil = now + ${LEASE_MS}}) end
return {s.epoch, s.seq, now, holders, s.unknownUntil - now, s.recoverUntil}`);
