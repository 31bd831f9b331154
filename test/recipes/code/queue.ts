import { Inject, Injectable, Logger, type OnApplicationBootstrap, type OnModuleDestroy } from '@nestjs/common';
import { Queue, Worker } from 'bullmq';
import { DedupOnce } from 'cachewall/nest';

export interface Mailer {
  remind(orderId: string): Promise<void>;
}

@Injectable()
export class Reminders implements OnApplicationBootstrap, OnModuleDestroy {
  private readonly logger = new Logger(Reminders.name);
  private readonly queue: Queue<{ orderId: string }>;
  private worker?: Worker<{ orderId: string }>;

  constructor(
    @Inject('REDIS_OPTIONS') private readonly connection: { host: string; port: number },
    @Inject('MAILER') private readonly mailer: Mailer,
  ) {
    this.queue = new Queue('reminders', { connection });
  }

  async schedule(orderId: string, delay: number): Promise<void> {
    const retries = { attempts: 5, backoff: { type: 'exponential', delay: 500 } };
    await this.queue.add('remind', { orderId }, { delay, ...retries, removeOnComplete: 1000, removeOnFail: 1000 });
  }

  // Keyed by the order, not the job: a job that was added twice has two ids.
  @DedupOnce({ name: 'reminders', window: '7d', key: (orderId: string) => orderId })
  async remind(orderId: string): Promise<void> {
    await this.mailer.remind(orderId);
  }

  onApplicationBootstrap(): void {
    this.worker = new Worker('reminders', (job) => this.remind(job.data.orderId), { connection: this.connection });
    this.worker.on('error', (error) => this.logger.error(error));
  }

  async onModuleDestroy(): Promise<void> {
    await this.worker?.close();
    await this.queue.close();
  }
}
