import assert from 'node:assert';
import { setTimeout as sleep } from 'node:timers/promises';
import { range } from '../support/range.js';
import { eventually } from '../support/wait.js';
import { Dice } from './dice.js';
import { instanceFaults, type Rounds, serverFaults, SURVIVORS } from './faults.js';
import { heapFloors, heapMeter } from './heap.js';
import { clock, stallWatch } from './history.js';
import { Member } from './member.js';
import { type Servers, TOPOLOGIES, type Topology } from './servers.js';
import { Counts, Supervisor } from './supervisor.js';
import { INSTANCES } from './workload.js';

const HEAP_SAMPLES = 24;
const PING_MS = 25;
const RECOVERY_MS = 20_000;
/** A run that did less than this proves nothing, however clean it is. */
const LEAST_WORK = {
  "reads of another instance's value": 200,
  'reads while degraded': 50,
  'catalog entries seen in Redis': 2000,
  'writes confirmed': 50,
  'writes deferred': 1,
  'ids created': 5,
  'claims won': 50,
  'handlers run': 20,
};

/** One run: starts everything, injects faults for the given time, and stops everything. */
export class Soak {
  readonly supervisor: Supervisor;
  readonly faults = new Counts();
  readonly heaps = new Map<string, number[]>();
  startedAt = clock();
  readonly #topology: Topology;
  readonly #time: number;
  readonly #seed: string;
  readonly #chosen: RegExp;
  readonly #log: (line: string) => void;
  readonly #ownHeap = heapMeter();

  constructor(topology: Topology, time: number, seed: string, chosen: RegExp, log: (line: string) => void) {
    this.supervisor = new Supervisor(seed);
    this.#topology = topology;
    this.#time = time;
    this.#seed = seed;
    this.#chosen = chosen;
    this.#log = log;
  }

  async run(): Promise<void> {
    const { supervisor } = this;
    const { members, mishaps } = supervisor;
    const servers = await TOPOLOGIES[this.#topology]();
    const isOver = new AbortController();
    void this.#watchForStalls(servers, isOver.signal);
    const checking = setInterval(() => supervisor.check(), 500);
    try {
      await this.#startMembers(servers);
      this.startedAt = clock();
      // Two tracks, so that a fault of Redis often meets a fault of an instance.
      await Promise.all([
        this.#inject(
          'servers',
          (dice) => serverFaults(servers, members, mishaps, dice, this.#chosen),
          (dice) => this.#calm(dice),
        ),
        this.#inject(
          'instances',
          (dice) => instanceFaults(members, mishaps, dice),
          (dice) => sleep(dice.between(2000, 6000)),
        ),
        this.#sampleHeaps(),
      ]);
      await Promise.all(members.map((member) => this.#finish(member)));
    } finally {
      isOver.abort();
      clearInterval(checking);
      await Promise.all([...members.map((member) => member.stop()), servers.stop()]);
      supervisor.check(true);
    }
    this.#judgeWhole();
  }

  async #startMembers(servers: Servers): Promise<void> {
    const { supervisor } = this;
    // Ids are never dropped, so a long run creates them more slowly.
    const newUsers = 4 * Math.min(1, 300_000 / this.#time);
    const start = async (slot: number) => {
      const member = new Member({ slot, seed: this.#seed, newUsers }, (worker, name) =>
        supervisor.listen(worker, name),
      );
      supervisor.members.push(member);
      await member.connect(servers);
      await member.start();
    };
    await Promise.all(range(INSTANCES).map(start));
  }

  /** Goes through the faults in shuffled rounds. The first round is finished even if the time is up. */
  async #inject(track: string, roundsOf: (dice: Dice) => Rounds, rest: (dice: Dice) => Promise<void>): Promise<void> {
    const dice = new Dice(`${this.#seed}/${track}`);
    const faultsOf = roundsOf(dice);
    for (let round = 0; ; round++) {
      const faults = dice.shuffled(Object.entries(faultsOf(round)));
      assert(round === 0 || faults.length > 0, 'no fault matches --faults');
      for (const [name, fault] of faults) {
        await rest(dice);
        if (round > 0 && clock() > this.startedAt + this.#time) return;
        this.#log(name);
        await fault();
        this.faults.add(name);
      }
    }
  }

  /** Mostly lets the fleet recover and fill its caches, which is when a fault has most to break. */
  async #calm(dice: Dice): Promise<void> {
    if (dice.below(6) === 0) return sleep(dice.below(1000));
    const { members, mishaps } = this.supervisor;
    const isSilenced = ({ name }: Member) => mishaps.silences.some((gap) => gap.instance === name && gap.end > clock());
    await Promise.all(members.map((member) => this.#awaitRecovery(member, isSilenced)));
    await sleep(dice.between(1000, 2500));
    // The first loads what the last fault has cost. The second shows that Redis holds it, for the next.
    for (const { worker } of members.filter((member) => !isSilenced(member)).slice(0, 2)) {
      await Promise.race([worker?.call('sweep').catch(() => 'It was killed meanwhile'), sleep(1000)]);
    }
  }

  /** The links run in this process, so its own stalls count with those of the primaries. */
  async #watchForStalls(servers: Servers, isOver: AbortSignal): Promise<void> {
    const noteStall = stallWatch(PING_MS, (outage) => this.supervisor.stalled(outage));
    while (!isOver.aborted) {
      const reachable = servers.primaries().filter(({ admin }) => admin.status === 'ready');
      const answered = Promise.allSettled(reachable.map(({ admin }) => admin.ping()));
      // The ping of a server that dies would wait for its return.
      await Promise.all([sleep(PING_MS), Promise.race([answered, sleep(500)])]);
      noteStall();
    }
  }

  async #awaitRecovery(member: Member, isExempt = (_: Member) => false): Promise<void> {
    const isBack = async () => isExempt(member) || assert.equal(await member.worker!.call('state'), 'connected');
    await eventually(isBack, RECOVERY_MS).catch((error) => this.#failRecovery(member, error));
  }

  #failRecovery({ name }: Member, error: Error): void {
    this.supervisor.verdicts.violate('failures to recover', { instance: name, at: clock(), error: error.message });
  }

  async #sampleHeaps(): Promise<void> {
    const note = (name: string, bytes: number) => this.heaps.set(name, [...(this.heaps.get(name) ?? []), bytes]);
    for (const sample of range(HEAP_SAMPLES)) {
      await sleep(Math.max(0, this.startedAt + ((sample + 1) * this.#time) / HEAP_SAMPLES - clock()));
      for (const { name, worker } of this.supervisor.members.slice(0, SURVIVORS)) {
        note(`instance ${name}`, await worker!.call('heap'));
      }
      note('supervisor', this.#ownHeap());
    }
  }

  async #finish(member: Member): Promise<void> {
    await this.#awaitRecovery(member);
    const hang = sleep(2 * RECOVERY_MS, undefined, { ref: false }).then(() => assert.fail('the wall did not close'));
    await Promise.race([member.worker!.call('finish'), hang]).catch((error) => this.#failRecovery(member, error));
  }

  #judgeWhole(): void {
    const { verdicts, work } = this.supervisor;
    for (const [name, samples] of this.heaps) {
      if (!heapFloors(samples).isFlat) verdicts.violate('growing heaps', { name, samples });
    }
    for (const [name, least] of Object.entries(LEAST_WORK)) {
      if ((work.get(name) ?? 0) < least) verdicts.violate('gaps in coverage', `fewer than ${least} ${name}`);
    }
  }
}
