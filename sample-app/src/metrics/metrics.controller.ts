import type { IncomingMessage, ServerResponse } from 'node:http';
import { Controller, Get, Req, Res } from '@nestjs/common';
import { PrometheusExporter } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import { Cachewall } from 'cachewall';
import { instrument } from 'cachewall/otel';

@Controller('metrics')
export class MetricsController {
  readonly #exporter = new PrometheusExporter({ preventServerStart: true });

  constructor(wall: Cachewall) {
    instrument(wall, { meterProvider: new MeterProvider({ readers: [this.#exporter] }) });
  }

  @Get()
  metrics(@Req() request: IncomingMessage, @Res() response: ServerResponse): void {
    this.#exporter.getMetricsRequestHandler(request, response);
  }
}
